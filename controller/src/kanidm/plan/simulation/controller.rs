//! The controller's observing and acting on the model, with the checks that no act may fail.

use std::collections::BTreeSet;

use jiff::SignedDuration;
use kaniward_api::kanidm::Role;
use kaniward_client::agent::{Order, REVISION, Report};

use super::model::{Cluster, DOMAIN, Database, Mounts, SECONDS_PER_TICK};
use crate::kanidm::{
    plan::{self, Action, Plan, Seeding},
    state::{Claim, ClusterState, Node, Outdated, Pod},
};

const GROUPS: [&str; 3] = ["a", "b", "ro"];

/// What one pass has seen and decided.
pub struct Pass {
    state: ClusterState,
    plan: Plan,
    /// How many disks had been lost when it looked.
    lost_disks: u32,
}

fn report(cluster: &Cluster, name: &str) -> Option<Report> {
    let pod = cluster.pods.get(name).filter(|_| !cluster.down.contains(name))?;
    let disk = &cluster.disks[name];
    let live = cluster.live(name);
    Some(Report {
        unready: (!pod.ready).then(String::new),
        has_database: disk.database.is_some(),
        database: live.map(Database::summary),
        pin: pod.mounts.pin.clone(),
        mounted_config: pod.mounts.configs.get(name).map(|(_, digest)| digest.clone()),
        running_config: pod.server.as_ref().map(|server| server.config.clone()),
        mounted_roster: Some(pod.mounts.roster_digest.clone()),
        version: live.map(|_| "1.10.5".to_owned()),
        suspicion: disk.database.as_ref().filter(|database| database.is_copy).map(|_| "a copy".to_owned()),
        last_served: disk.database.as_ref().and_then(|database| database.last_served),
        ticket: disk.ticket.clone(),
        beats: live
            .map(|database| database.beats.clone().into_iter().chain([(String::new(), 0)]).collect())
            .unwrap_or_default(),
        in_sync: pod.in_sync,
        handover: pod.handover,
        revision: REVISION,
        has_failed_refresh: cluster.is_large,
        resuming: pod.interrupted.is_some_and(|at| (cluster.tick - at) * SECONDS_PER_TICK < 30),
        ..Report::default()
    })
}

fn node(cluster: &Cluster, group: &'static str, ordinal: i32) -> Node {
    let name = format!("{group}-{ordinal}");
    let names_of = cluster.groups.iter().find(|names_of| names_of.name == group);
    let report = report(cluster, &name).ok_or_else(String::new);
    let host = format!("{name}.{}", cluster.hosts);
    Node {
        group: group.to_owned(),
        ordinal,
        role: names_of
            .map_or(if group == "ro" { Role::ReadOnlyReplica } else { Role::WriteReplica }, |names_of| names_of.role),
        wanted: names_of.is_some_and(|names_of| ordinal < names_of.replicas),
        in_stateful_set: cluster.sets.get(group).is_some_and(|count| ordinal < *count),
        pod: cluster.pods.get(&name).map(|pod| Pod {
            uid: pod.uid.clone(),
            ready: pod.ready,
            available: pod.ready,
            unready_for: SignedDuration::from_secs((cluster.tick - pod.last_ready) * SECONDS_PER_TICK),
            outdated: (pod.template != cluster.template).then_some(Outdated::Template),
            started: true,
            scheduled: true,
            ..Pod::default()
        }),
        claim: cluster.disks.get(&name).map(|disk| Claim {
            uid: disk.uid.clone(),
            bound: true,
            released: disk.released.clone(),
        }),
        certificate: cluster.live(&name).filter(|_| report.is_ok()).map(|database| database.certificate.clone()),
        terminating_claim: None,
        pending_order: None,
        seed_failure: None,
        published: cluster.published.get(&name).cloned(),
        pod_host: name.clone(),
        settings: host.clone(),
        config: String::new(),
        name,
        report,
        host,
    }
}

/// The databases that hold the pinned domain.
fn members(cluster: &Cluster) -> impl Iterator<Item = &Database> {
    let databases = cluster.disks.values().filter_map(|disk| disk.database.as_ref());
    databases.filter(|database| database.has_password && Some(&database.domain) == cluster.pin.uuid.as_ref())
}

impl Pass {
    pub fn observe(cluster: &Cluster) -> Self {
        let state = ClusterState {
            now: cluster.now(),
            domain: DOMAIN.to_owned(),
            pin: cluster.pin.clone(),
            nodes: GROUPS
                .into_iter()
                .flat_map(|group| (0..3).map(move |ordinal| node(cluster, group, ordinal)))
                .collect(),
            deletes_claims: cluster.deletes_claims,
            has_active_routing: true,
            active: Some(cluster.active.clone()),
            reinitialize: cluster.reinitialize.clone(),
            chosen_domain: cluster.chosen_domain.clone(),
            refresh: cluster.refresh.clone(),
            replace_volume: cluster.replace_volume.clone(),
            ..ClusterState::default()
        };
        let state = plan::configure(state);
        Self { plan: plan::decide(&state), state, lost_disks: cluster.lost_disks }
    }

    pub fn holds(&self) -> String {
        let Plan { domain, refresh, rollout, scale, .. } = &self.plan;
        [domain, refresh, rollout, scale]
            .into_iter()
            .flatten()
            .map(|blocker| format!("{}. ", blocker.message))
            .collect::<Vec<_>>()
            .concat()
    }

    pub fn is_settled(&self) -> bool {
        let is_well = |node: &Node| node.wanted && node.is_ready() && self.state.is_trusted(node);
        // A refresh that was asked for with no other node to copy from can only wait.
        let is_futile = self.state.nodes.len() == 1 && self.plan.refresh.is_some() && self.plan.rollout.is_none();
        let is_routed = self.state.nodes.iter().any(|node| self.state.is_active(node) && !node.is_read_only());
        let is_calm = self.plan.steps.is_empty() && (self.holds().is_empty() || is_futile);
        is_calm && is_routed && self.state.nodes.iter().all(is_well)
    }

    /// Does what a person must, when status asks for it.
    pub fn answer(&self, cluster: &mut Cluster) {
        match self.plan.domain.as_ref().map(|blocker| blocker.reason) {
            Some("DataLost") => {
                assert_eq!(members(cluster).count(), 0, "the data is not lost");
                cluster.reinitialize.clone_from(&cluster.pin.uuid);
            }
            Some("DomainsDiffer") => {
                cluster.chosen_domain = self
                    .state
                    .nodes
                    .iter()
                    .filter_map(Node::data)
                    .map(|data| data.domain_uuid.clone())
                    .find(|uuid| !cluster.pin.history.retired.contains(uuid));
            }
            _ => {}
        }
    }

    /// Applies the children and takes the steps, until it has made `budget` writes and crashes.
    pub fn act(self, cluster: &mut Cluster, budget: usize) -> Vec<&'static str> {
        let state = &self.state;
        cluster.log(|| format!("  {}", self.holds()));
        let configs =
            state.nodes.iter().map(|node| (node.name.clone(), (node.host.clone(), node.config.clone()))).collect();
        cluster.mounts =
            Mounts { roster: state.roster.clone(), roster_digest: state.roster_digest.clone(), configs, pin: None };
        if budget > 0 {
            let count = |group| state.nodes.iter().filter(|node| node.group == group).count().try_into().unwrap();
            cluster.sets = GROUPS.map(|group| (group, count(group))).into();
            cluster.published = state
                .with_volumes()
                .filter_map(|node| Some((node.name.clone(), node.known_certificate()?.clone())))
                .collect();
        }
        let mut taken = vec![];
        for step in self.plan.steps.iter().take(budget.saturating_sub(1)) {
            let had_member = members(cluster).next().is_some();
            let pin = cluster.pin.uuid.clone();
            let is_deletion = matches!(step.action, Action::DeleteClaim { .. });
            let writes = |cluster: &Cluster| -> BTreeSet<_> {
                let backups = cluster.disks.values().flat_map(|disk| &disk.backups).filter(|_| !is_deletion);
                members(cluster).chain(backups).flat_map(|database| database.writes.clone()).collect()
            };
            // A disk that dies just after a claim has gone loses as much as one that dies just before.
            let is_excused = is_deletion
                && step.action.node().and_then(|node| cluster.disks.get(node)).is_some_and(|disk| !disk.is_redundant);
            let could_serve = |node: &Node| {
                let is_stopped = self.plan.steps.iter().any(|step| step.action.stops() == Some(&node.name));
                node.wanted && node.is_ready() && node.report.is_ok() && !node.is_read_only() && !is_stopped
            };
            let stops_active = step.action.stops() == Some(&cluster.active);
            assert!(!(stops_active && state.nodes.iter().any(could_serve)), "clients were not moved: {}", step.note);
            let before = writes(cluster);
            if self.take(cluster, &step.action).is_some() {
                cluster.log(|| step.note.clone());
                taken.push(step.reason);
            }
            if matches!(step.action, Action::ReplaceVolume { .. }) {
                // Whoever gives a volume up accepts the loss of writes that only it had, but not that of the domain.
                let saw_the_truth = cluster.lost_disks == self.lost_disks + 1 && had_member;
                assert!(!saw_the_truth || members(cluster).next().is_some(), "the last copy is gone: {}", step.note);
            } else if pin == cluster.pin.uuid && !is_excused {
                assert!(!had_member || members(cluster).next().is_some(), "the last copy is gone: {}", step.note);
                assert!(writes(cluster).is_superset(&before), "a write is gone: {}", step.note);
            }
        }
        taken
    }

    /// Nothing if the API server or the agent would refuse it.
    fn take(&self, cluster: &mut Cluster, action: &Action) -> Option<()> {
        let seen =
            self.state.nodes.iter().chain(&self.state.idle).find(|node| Some(node.name.as_str()) == action.node());
        let is_same_claim =
            |cluster: &Cluster, node: &str| Some(cluster.disks.get(node)?.uid == seen?.claim.as_ref()?.uid);
        match action {
            Action::Pin(pin) => cluster.pin = pin.clone(),
            Action::Bootstrap { node } => {
                cluster.live(node).filter(|live| Some(&live.summary()) == seen.and_then(Node::database))?;
                assert_eq!(cluster.pin.uuid, None, "a second domain is started");
                cluster.database_mut(node).has_password = true;
            }
            Action::Replace { node } => {
                cluster
                    .pods
                    .get(node)
                    .filter(|pod| Some(&pod.uid) == seen.and_then(|seen| seen.pod.as_ref()).map(|pod| &pod.uid))?;
                cluster.pods.remove(node);
            }
            Action::Activate { node } => cluster.active.clone_from(node),
            Action::MarkClaim { node, released } => {
                is_same_claim(cluster, node).filter(|same| *same)?;
                cluster.disks.get_mut(node)?.released.clone_from(released);
            }
            Action::DeleteClaim { node } => {
                is_same_claim(cluster, node).filter(|same| *same)?;
                cluster.disks.remove(node);
            }
            Action::ReplaceVolume { node } => {
                is_same_claim(cluster, node).filter(|same| *same)?;
                cluster.lose_disk(node);
            }
            Action::Seed { node, seeding } => seed(cluster, node, seeding)?,
            Action::Order { node, order } => obey(cluster, node, order)?,
        }
        Some(())
    }
}

fn obey(cluster: &mut Cluster, node: &str, order: &Order) -> Option<()> {
    let old = cluster.live(node)?.clone();
    let (host, mounted) = cluster.pods[node].mounts.configs.get(node)?.clone();
    let mut ticket = None;
    match order {
        Order::Restart { config } if *config == mounted => {}
        Order::RenewCertificate { config, certificate }
            if *config == mounted && *certificate == old.certificate.text =>
        {
            cluster.database_mut(node).certificate = cluster.certificate(&host);
        }
        Order::Trust { domain_uuid } if *domain_uuid == old.domain => cluster.database_mut(node).is_copy = false,
        Order::SetAside { domain_uuid, ticket: given } if domain_uuid.as_ref() == Some(&old.domain) => {
            let disk = cluster.disks.get_mut(node)?;
            disk.backups.extend(disk.database.take());
            ticket.clone_from(given);
        }
        Order::Refresh { database, supplier, domain_uuid, ticket: given } if *database == old.summary() => {
            let source = cluster.pods.keys().find(|source| cluster.answers(node, source, supplier))?;
            let source = cluster
                .live(source)
                .filter(|source| source.has_password && domain_uuid.as_ref() == Some(&source.domain))?;
            refill(cluster, node, old, source.clone());
            ticket.clone_from(given);
        }
        _ => return None,
    }
    let disk = cluster.disks.get_mut(node)?;
    disk.ticket = ticket.or(disk.ticket.take());
    cluster.stop(node);
    Some(())
}

fn seed(cluster: &mut Cluster, node: &str, seeding: &Seeding) -> Option<()> {
    let old = cluster.live(node).filter(|old| old.summary() == seeding.database)?.clone();
    let is_ready = cluster.pods.get(&seeding.source)?.ready;
    let source = cluster.live(&seeding.source).filter(|source| is_ready && source.domain == seeding.domain_uuid)?;
    refill(cluster, node, old, source.clone());
    let disk = cluster.disks.get_mut(node)?;
    disk.ticket = seeding.ticket.clone().or(disk.ticket.take());
    cluster.stop(node);
    Some(())
}

fn refill(cluster: &mut Cluster, node: &str, old: Database, source: Database) {
    *cluster.database_mut(node) = Database { certificate: old.certificate.clone(), last_served: None, ..source };
    // What a node has lost by this is no longer anywhere but in its backup.
    cluster.disks.values_mut().for_each(|disk| disk.is_redundant &= !old.has_password);
    cluster.disks.get_mut(node).unwrap().backups.push(old);
}
