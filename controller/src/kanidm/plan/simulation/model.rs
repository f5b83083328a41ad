//! Kubernetes, the agents and Kanidm, as far as they matter to the deciding functions.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use jiff::Timestamp;
use kaniward_agent::readiness;
use kaniward_api::kanidm::Role;
use kaniward_client::{
    agent::{self, Handover},
    roster::{Link, Roster},
};

use crate::kanidm::state::{PeerCertificate, Pin};

pub const DOMAIN: &str = "idm.example.com";
pub const SECONDS_PER_TICK: i64 = 5;

#[derive(Clone)]
pub struct Group {
    pub name: &'static str,
    pub replicas: i32,
    pub role: Role,
}

#[derive(Clone)]
pub struct Database {
    pub domain: String,
    pub has_password: bool,
    /// What users have written on nodes that take writes.
    pub writes: BTreeSet<u32>,
    pub beats: BTreeMap<String, i64>,
    pub certificate: PeerCertificate,
    pub is_copy: bool,
    pub last_served: Option<Timestamp>,
}

impl Database {
    pub fn summary(&self) -> agent::Database {
        agent::Database {
            domain_uuid: self.domain.clone(),
            domain_name: DOMAIN.to_owned(),
            holds_data: self.has_password,
        }
    }
}

#[derive(Default)]
pub struct Disk {
    pub uid: String,
    pub database: Option<Database>,
    pub backups: Vec<Database>,
    pub released: Option<String>,
    pub ticket: Option<String>,
    /// No other disk has been lost since this one's handover, so that still holds.
    pub is_redundant: bool,
}

/// What the controller has put where pods mount it.
#[derive(Clone, Default)]
pub struct Mounts {
    pub roster: Roster,
    pub roster_digest: String,
    /// For each pod, its host and the digest of its configuration.
    pub configs: BTreeMap<String, (String, String)>,
    pub pin: Option<String>,
}

pub struct Server {
    pub config: String,
    pub links: Vec<Link>,
    pub is_leaving: bool,
}

#[derive(Default)]
pub struct Pod {
    pub uid: String,
    pub template: u32,
    pub mounts: Mounts,
    pub server: Option<Server>,
    pub ready: bool,
    pub in_sync: Option<bool>,
    pub last_ready: i64,
    pub interrupted: Option<i64>,
    pub leaving_since: Option<i64>,
    pub handover: Option<Handover>,
}

#[derive(Default)]
pub struct Cluster {
    pub verbose: bool,
    pub tick: i64,
    pub serial: u32,
    /// Kanidm's own refresh is not used for its database.
    pub is_large: bool,
    pub lost_disks: u32,
    // The spec.
    pub groups: Vec<Group>,
    pub deletes_claims: bool,
    /// The pod that the Service selects.
    pub active: String,
    pub template: u32,
    pub hosts: u32,
    pub refresh: Option<String>,
    pub replace_volume: Option<String>,
    pub reinitialize: Option<String>,
    pub chosen_domain: Option<String>,
    // What the controller stores.
    pub pin: Pin,
    pub sets: BTreeMap<&'static str, i32>,
    pub mounts: Mounts,
    pub published: BTreeMap<String, PeerCertificate>,
    // What runs.
    pub pods: BTreeMap<String, Pod>,
    pub disks: BTreeMap<String, Disk>,
    /// Pods that cannot be scheduled.
    pub down: BTreeSet<String>,
    /// Pods whose replication is cut.
    pub cut: BTreeSet<String>,
}

impl Cluster {
    pub fn log(&self, line: impl FnOnce() -> String) {
        if self.verbose {
            eprintln!("{:4} {}", self.tick, line());
        }
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::from_second(self.tick * SECONDS_PER_TICK).unwrap()
    }

    pub fn fresh(&mut self) -> String {
        self.serial += 1;
        self.serial.to_string()
    }

    pub fn certificate(&mut self, host: &str) -> PeerCertificate {
        PeerCertificate { text: self.fresh(), host: host.to_owned(), not_after: Timestamp::MAX }
    }

    pub fn database(&self, pod: &str) -> Option<&Database> {
        self.disks.get(pod)?.database.as_ref()
    }

    pub fn database_mut(&mut self, pod: &str) -> &mut Database {
        self.disks.get_mut(pod).unwrap().database.as_mut().unwrap()
    }

    /// The database of a server that runs.
    pub fn live(&self, pod: &str) -> Option<&Database> {
        self.pods.get(pod)?.server.as_ref().and(self.database(pod))
    }

    pub fn lose_disk(&mut self, pod: &str) {
        self.lost_disks += 1;
        self.pods.remove(pod);
        self.disks.remove(pod);
        self.disks.values_mut().for_each(|disk| disk.is_redundant = false);
    }

    pub fn replace_disk(&mut self, pod: &str, copy: &Database) {
        if self.pods.contains_key(pod) {
            self.lose_disk(pod);
            let database = Some(Database { is_copy: copy.has_password, ..copy.clone() });
            let disk = Disk { uid: self.fresh(), database, ..Disk::default() };
            self.disks.insert(pod.to_owned(), disk);
        }
    }

    pub fn stop(&mut self, name: &str) {
        let pod = self.pods.get_mut(name).unwrap();
        pod.interrupted = if pod.ready { Some(self.tick) } else { pod.interrupted };
        pod.server = None;
        pod.ready = false;
        pod.in_sync = None;
    }

    /// Whether `supplier` would let `consumer` pull, if that dialled it as `link` says.
    pub fn answers(&self, consumer: &str, supplier: &str, link: &Link) -> bool {
        let (Some(own), Some(theirs)) = (self.live(consumer), self.live(supplier)) else {
            return false;
        };
        let trusted = &self.pods[supplier].server.as_ref().unwrap().links;
        link.certificate == theirs.certificate.text
            && link.address.starts_with(&format!("{}:", theirs.certificate.host))
            && trusted.iter().any(|link| link.supplies && link.certificate == own.certificate.text)
            && !(theirs.is_copy || self.cut.contains(consumer) || self.cut.contains(supplier))
    }

    fn pulls(&self, consumer: &str, supplier: &str) -> bool {
        let is_same_domain =
            self.live(consumer).zip(self.live(supplier)).is_some_and(|(a, b)| a.domain == b.domain && !a.is_copy);
        let mut links = self.pods[consumer].server.iter().flat_map(|server| &server.links);
        is_same_domain && links.any(|link| link.pulls && self.answers(consumer, supplier, link))
    }

    pub fn tick(&mut self, rng: &mut Rng, is_stormy: bool) {
        self.tick += 1;
        self.run_pods(rng, is_stormy);
        let names: Vec<_> = self.pods.keys().cloned().collect();
        for (consumer, supplier) in names.iter().flat_map(|a| names.iter().map(move |b| (a, b))) {
            if self.pulls(consumer, supplier) && (!is_stormy || rng.bool()) {
                let theirs = self.database(supplier).unwrap().clone();
                let own = self.database_mut(consumer);
                own.writes.extend(theirs.writes);
                for (pod, beat) in theirs.beats {
                    own.beats.entry(pod).and_modify(|known| *known = beat.max(*known)).or_insert(beat);
                }
            }
        }
        for name in &names {
            self.judge(name);
            if self.pods[name].ready {
                let now = self.now();
                let tick = self.tick;
                let write = self.fresh().parse().unwrap();
                let database = self.database_mut(name);
                assert!(database.has_password && !database.is_copy, "{name} is Ready, and empty or a copy");
                database.last_served = Some(now);
                if !name.starts_with("ro") && is_stormy {
                    database.beats.insert(name.clone(), tick);
                    database.writes.insert(write);
                }
            }
        }
    }

    /// The StatefulSet controller, the kubelet, and each agent's own loop.
    fn run_pods(&mut self, rng: &mut Rng, is_stormy: bool) {
        let names =
            self.sets.iter().flat_map(|(group, count)| (0..*count).map(move |ordinal| format!("{group}-{ordinal}")));
        let names: Vec<_> = names.collect();
        self.pods.retain(|name, _| names.contains(name));
        for name in names {
            let uid = self.fresh();
            self.disks.entry(name.clone()).or_insert_with(|| Disk { uid: uid.clone(), ..Disk::default() });
            let mounts = Mounts { pin: self.pin.uuid.clone(), ..self.mounts.clone() };
            let new = || Pod {
                uid,
                template: self.template,
                last_ready: self.tick,
                mounts: mounts.clone(),
                ..Pod::default()
            };
            let pod = self.pods.entry(name.clone()).or_insert_with(new);
            if is_stormy && rng.u8(..4) == 0 && !self.down.contains(&name) {
                continue;
            }
            pod.mounts = mounts;
            let is_leaving = pod.mounts.roster.entry(&name).is_some_and(|entry| entry.leaving);
            pod.leaving_since = is_leaving.then(|| pod.leaving_since.unwrap_or(self.tick));
            if self.down.contains(&name) || pod.server.as_ref().is_some_and(|server| server.is_leaving != is_leaving) {
                self.stop(&name);
            } else if pod.server.is_none() {
                self.start(&name);
            }
        }
    }

    pub fn start(&mut self, name: &str) {
        let pod = self.pods.get_mut(name).unwrap();
        let Some((host, config)) = pod.mounts.configs.get(name).cloned() else {
            return;
        };
        let is_leaving = pod.leaving_since.is_some();
        pod.server = Some(Server { config, links: pod.mounts.roster.links(name), is_leaving });
        if self.database(name).is_none() {
            let domain = self.fresh();
            let certificate = self.certificate(&host);
            let (writes, beats) = Default::default();
            let database =
                Database { domain, certificate, writes, beats, has_password: false, is_copy: false, last_served: None };
            self.disks.get_mut(name).unwrap().database = Some(database);
        }
    }

    /// Whether all but its peers would let a node serve.
    pub fn verdict(&self, name: &str) -> Result<(), String> {
        let database = self.live(name).ok_or("the server is starting")?;
        readiness::check(
            &database.summary(),
            self.pods[name].mounts.pin.as_deref(),
            database.is_copy.then_some("a copy"),
        )
    }

    fn is_open(&self, name: &str) -> bool {
        self.verdict(name).is_ok() && self.pods[name].server.as_ref().is_some_and(|server| !server.is_leaving)
    }

    fn judge(&mut self, name: &str) {
        let domain = self.live(name).map(|database| &database.domain);
        let is_peer =
            |other: &&String| self.is_open(other) && self.live(other).map(|database| &database.domain) == domain;
        let writers: Vec<_> = self.pods.keys().filter(is_peer).filter(|other| !other.starts_with("ro")).collect();
        let follows = |a: &str, b: &str| a == b || (self.pulls(a, b) && (a.starts_with("ro") || self.pulls(b, a)));
        let reference =
            writers.iter().rev().max_by_key(|node| writers.iter().filter(|other| follows(node, other)).count());
        let in_sync = self.is_open(name).then(|| reference.is_none_or(|reference| follows(name, reference)));

        let has_all = |other: &&String| {
            self.live(other).zip(self.live(name)).is_some_and(|(theirs, own)| theirs.writes.is_superset(&own.writes))
        };
        let pod = &self.pods[name];
        let is_closed = self.verdict(name).is_ok() && !self.is_open(name);
        let stays = |other: &&String| pod.mounts.roster.entry(other).is_some_and(|entry| !entry.leaving);
        let handover = pod.leaving_since.map(|since| match () {
            () if is_closed && writers.iter().any(|other| stays(other) && has_all(other)) => Handover::Done,
            () if (self.tick - since) * SECONDS_PER_TICK >= 120 => Handover::Abandoned,
            () => Handover::Pending,
        });

        let pod = self.pods.get_mut(name).unwrap();
        if handover == Some(Handover::Done) && pod.handover != handover {
            self.disks.get_mut(name).unwrap().is_redundant = true;
        }
        pod.in_sync = in_sync;
        pod.ready = in_sync == Some(true);
        pod.handover = handover;
        if pod.ready {
            pod.last_ready = self.tick;
            pod.interrupted = None;
        }
    }

    /// Whether every pod has every write that any has.
    pub fn agrees(&self) -> bool {
        let writers = self.pods.keys().filter(|name| !name.starts_with("ro"));
        let all: BTreeSet<_> =
            writers.filter_map(|name| self.live(name)).flat_map(|database| database.writes.clone()).collect();
        self.pods.keys().all(|name| self.live(name).is_some_and(|database| database.writes.is_superset(&all)))
    }
}
