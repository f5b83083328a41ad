//! One seeded fault after another, for half an hour, while a client writes and logs in.
//!
//! `KANIWARD_SEED` picks another sequence, and `KANIWARD_CHAOS_MINUTES` another length.

use std::{
    collections::BTreeMap,
    sync::Mutex,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::Result;
use fastrand::Rng;
use kaniward_client::Error;
use kaniward_harness::eventually;
use reqwest::Method;
use secrecy::SecretString;
use serde_json::{Value, json};

use super::{Cluster, on_worker, on_workers, spread_operator};
use crate::{
    client::block_on,
    cluster::{IDM, PODS},
    large::{Contents, await_agreement, meanwhile},
};

crate::tests![; alone: no_replicated_write_is_lost_and_no_pod_is_ready_without_the_data];

const PERSONS: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Drain,
    DeadNode,
    Split,
    LostDisk,
    Roll,
    KilledLeader,
}

impl Fault {
    const ALL: [Self; 6] = [Self::Drain, Self::DeadNode, Self::Split, Self::LostDisk, Self::Roll, Self::KilledLeader];

    fn inflict(self, cluster: &Cluster<'_>, rng: &mut Rng) {
        let site = cluster.site;
        let pod = PODS[rng.usize(..3)];
        let worker = cluster.node_of(pod);
        // Kubernetes notices only the longer absences.
        let absence = Duration::from_secs(rng.u64(10..70));
        let kill_leader = || cluster.operator.run(&format!("delete pod {} --grace-period=0 --force", cluster.leader()));
        match self {
            Self::Drain => {
                cluster.drain(&worker);
                site.run(&format!("uncordon {worker}"));
            }
            Self::DeadNode | Self::Split => {
                let [begin, end] = if self == Self::Split { ["isolate", "reconnect"] } else { ["kill", "start"] };
                on_worker(begin, &worker);
                sleep(absence);
                on_worker(end, &worker);
            }
            Self::LostDisk => site.lose_disk(pod),
            Self::Roll => {
                let patch = json!({"spec": {"env": [{"name": "ROLL", "value": rng.u64(..).to_string()}]}});
                eventually("admission", || site.kubectl.patch(IDM, &patch)).unwrap();
            }
            Self::KilledLeader => drop(kill_leader()),
        }
        // Half of the repairs are interrupted.
        if rng.bool() {
            sleep(Duration::from_secs(rng.u64(..10)));
            kill_leader().ok();
        }
    }
}

/// A client with an API token, which outlasts any session.
struct Client<'a> {
    cluster: &'a Cluster<'a>,
    token: SecretString,
    /// A person that every server had before the current fault.
    checkpoint: Mutex<String>,
}

impl<'a> Client<'a> {
    fn new(cluster: &'a Cluster<'a>) -> Self {
        let site = cluster.site;
        let account =
            json!({"attrs": {"name": ["chaos"], "displayname": ["chaos"], "entry_managed_by": ["idm_admins"]}});
        site.call(Method::POST, "/v1/service_account", Some(account));
        let request = json!({"label": "chaos", "expiry": null, "read_write": true});
        let token = site.call(Method::POST, "/v1/service_account/chaos/_api_token", Some(request));
        site.call(Method::POST, "/v1/group/idm_admins/_attr/member", Some(json!(["chaos"])));
        site.as_admin(PODS[0], "idm_admin", |session| session.create_persons(PERSONS)).unwrap();
        cluster.await_whole("start");
        Self { cluster, token: token.as_str().unwrap().into(), checkpoint: Mutex::new("start".to_owned()) }
    }

    fn call(&self, pod: &str, method: Method, path: &str, body: Option<Value>) -> Result<Value> {
        Ok(block_on(self.cluster.site.client(pod)?.server.call(&self.token, method, path, body))?)
    }

    fn has(&self, pod: &str, name: &str) -> Result<bool> {
        Ok(!self.call(pod, Method::GET, &format!("/v1/person/{name}"), None)?.is_null())
    }

    /// Makes a person on the active server. If that works, returns whether another server was then seen to have it.
    fn write(&self, number: usize) -> Option<bool> {
        let name = format!("w{number}");
        let active = self.cluster.active();
        self.call(&active, Method::POST, "/v1/person", Some(json!({"attrs": {"name": [name], "displayname": [name]}})))
            .ok()?;
        let others = PODS.into_iter().filter(|pod| *pod != active);
        Some((0..6).any(|_| {
            sleep(Duration::from_millis(700));
            others.clone().any(|pod| self.has(pod, &name).unwrap_or(false))
        }))
    }

    /// Asks each Ready pod for the checkpoint. Returns how many answered, and those that lack it.
    fn check_ready_pods(&self) -> (usize, Vec<String>) {
        let checkpoint = self.checkpoint.lock().unwrap().clone();
        let mut answers = 0;
        let mut lacking = vec![];
        for pod in PODS.into_iter().filter(|pod| self.cluster.site.is_pod_ready(pod)) {
            match self.has(pod, &checkpoint) {
                Ok(true) => answers += 1,
                // An empty server does not know the token either.
                Err(error) if !matches!(error.downcast_ref(), Some(Error::Status { status: 401, .. })) => {}
                _ => lacking.push(format!("{pod} was Ready without {checkpoint}")),
            }
        }
        sleep(Duration::from_millis(500));
        (answers, lacking)
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

fn no_replicated_write_is_lost_and_no_pod_is_ready_without_the_data() {
    on_workers("chaos", |cluster| {
        let client = Client::new(cluster);
        let mut rng = Rng::with_seed(setting("KANIWARD_SEED", 1));
        let end = Instant::now() + Duration::from_mins(setting("KANIWARD_CHAOS_MINUTES", 30));
        let inflict_all = || {
            let mut counts = BTreeMap::<Fault, usize>::new();
            let mut deck = vec![];
            for round in (0..).take_while(|_| Instant::now() < end) {
                if deck.is_empty() {
                    deck = Fault::ALL.to_vec();
                    rng.shuffle(&mut deck);
                }
                let fault = deck.remove(0);
                let start = Instant::now();
                fault.inflict(cluster, &mut rng);
                let checkpoint = format!("checkpoint{round}");
                cluster.await_whole(&checkpoint);
                *client.checkpoint.lock().unwrap() = checkpoint;
                spread_operator(cluster.operator);
                *counts.entry(fault).or_default() += 1;
                eprintln!("{fault:?}: whole again after {:.0?}", start.elapsed());
            }
            counts
        };
        let log_in = |_| {
            sleep(Duration::from_secs(1));
            cluster.try_to_log_in().ok().map(|()| Instant::now())
        };
        let with_writes = || meanwhile(|number| client.write(number), inflict_all);
        let with_checks = || meanwhile(|_| client.check_ready_pods(), with_writes);
        let (((faults, writes), checks), logins) = meanwhile(log_in, with_checks);

        cluster.await_whole("end");
        let export_all = || PODS.iter().map(|pod| cluster.site.export_by_hand(pod)).collect::<Vec<_>>();
        let servers: Vec<_> = export_all().iter().map(|file| Contents::read(file).unwrap()).collect();
        let with =
            |outcome: bool| (0..writes.len()).filter(|number| writes[*number] == Some(outcome)).collect::<Vec<_>>();
        let is_everywhere = |number: &usize| servers.iter().all(|server| server.has_person(&format!("w{number}")));
        let lost = |numbers: &[usize]| numbers.iter().filter(|number| !is_everywhere(number)).count();
        let replicated = with(true);
        let unconfirmed = with(false);
        let worked: Vec<_> = logins.iter().flatten().collect();
        let answers: usize = checks.iter().map(|(answers, _)| answers).sum();
        let lacking: Vec<_> = checks.iter().flat_map(|(_, lacking)| lacking).collect();
        eprintln!("faults: {faults:?}");
        eprintln!("writes seen to replicate: {}, of which {} are lost", replicated.len(), lost(&replicated));
        eprintln!("other writes that were accepted: {}, of which {} are lost", unconfirmed.len(), lost(&unconfirmed));
        eprintln!("answers of Ready pods with the data: {answers}, and without: {}", lacking.len());
        eprintln!(
            "logins: {} of {} worked, and at most {:.0?} passed between two that did",
            worked.len(),
            logins.len(),
            worked.windows(2).map(|pair| *pair[1] - *pair[0]).max().unwrap()
        );
        assert!(!replicated.is_empty() && answers > 0);
        assert_eq!(lost(&replicated), 0);
        assert!(lacking.is_empty(), "{lacking:?}");
        await_agreement(export_all);
    });
}
