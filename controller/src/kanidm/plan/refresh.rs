//! Refilling nodes that are empty, foreign, copied or hopelessly behind. Only members are copied from.

use jiff::SignedDuration;
use kaniward_api::annotations::REFRESH;
use kaniward_client::{
    agent::{Order, SEEDS_SINCE},
    roster::Link,
};

use super::step::{Action, Decision, Seeding};
use crate::{
    kanidm::state::{ClusterState, Node, names_of},
    runtime::conditions::Blocker,
};

/// Kanidm keeps this much history. A node that has been apart for longer cannot catch up.
const HISTORY: SignedDuration = SignedDuration::from_hours(7 * 24);
/// Kanidm's own refresh must be sent within 5 s, which a busy supplier with a larger database cannot be counted on to do.
const MAX_REFRESH_BYTES: u64 = 32 << 20;

/// The reason while a node gets its new database.
pub const REFRESHING: &str = "Refreshing";

pub fn decide(state: &ClusterState) -> Decision {
    // A node that has yet to hear of a restore, or of its withdrawal, misjudges its own data.
    let is_behind =
        |node: &Node| node.reports(|report| report.mounted_roster.is_some() && report.epoch != state.pin.history.epoch);
    if state.pin.uuid.is_none() || state.nodes.iter().any(is_behind) {
        return Decision::default();
    }
    if let Some(node) = newest_copy(state) {
        return trust(node, "every copy of the data is suspect, and its is the newest");
    }
    let decide_for = |node: &Node| match node.activity() {
        Some(activity) => {
            Some(Blocker::new(REFRESHING, format!("{} is being refreshed: {activity}", node.name)).into())
        }
        None => Some(refresh_node(state, node, &need(state, node)?)),
    };
    let mut decisions: Vec<Decision> = state.wanted().filter_map(decide_for).collect();
    let blockers: Vec<_> = decisions.iter_mut().filter_map(|decision| decision.blocker.take()).collect();
    Decision {
        steps: decisions.into_iter().flat_map(|decision| decision.steps).collect(),
        blocker: blockers
            .first()
            .and_then(|first| Blocker::joined(first.reason, blockers.iter().map(|blocker| &blocker.message))),
    }
}

/// The uid of the node's pod, if `kaniop.rs/refresh` names it and has not been acted on.
fn request<'a>(state: &'a ClusterState, node: &Node) -> Option<&'a String> {
    let is_named = |uid: &&String| node.pod.as_ref().is_some_and(|pod| pod.uid == **uid);
    state.refresh.as_ref().filter(is_named).filter(|uid| node.report.is_ok() && node.ticket() != Some(uid))
}

/// Why a node must be refreshed.
fn need(state: &ClusterState, node: &Node) -> Option<String> {
    if request(state, node).is_some() {
        return Some(format!("{REFRESH} asks for it"));
    }
    let Some(database) = node.database() else {
        // A copy that is damaged or too old never gets as far as saying what it holds.
        return node.suspicion().filter(|_| node.reports(|report| report.failing)).map(str::to_owned);
    };
    if !database.holds_data {
        Some("it is empty".to_owned())
    } else if !state.is_member(node) {
        Some(format!("it holds domain {}", database.domain_uuid))
    } else if let Some(suspicion) = node.suspicion() {
        Some(suspicion.to_owned())
    } else {
        let is_ancient = node.last_served().is_some_and(|at| state.now.duration_since(at) > HISTORY);
        // A node that has only just started may well catch up, if its peers were away for as long.
        let is_apart = node.reports(|report| report.in_sync == Some(false) && report.lag_seconds >= 60);
        (is_ancient && is_apart).then(|| "it has been apart for longer than Kanidm keeps history".to_owned())
    }
}

/// The node to start from if every member's volume is a copy. All must have been asked.
fn newest_copy(state: &ClusterState) -> Option<&Node> {
    let is_decidable = state.silent().is_empty() && !state.nodes.iter().any(|node| state.is_trusted(node));
    let copies = state.nodes.iter().rev().filter(|node| is_decidable && state.is_member(node));
    copies.max_by_key(|node| (!node.is_superseded(), node.last_served()))
}

/// Whether a node has a beat of its own that no other has. Then it is no older copy, and a refresh
/// would lose what it wrote last.
fn is_ahead(state: &ClusterState, node: &Node) -> bool {
    let mut others = state.nodes.iter().filter(|other| other.name != node.name && state.is_member(other));
    state.is_member(node)
        && node.suspicion().is_some()
        && !node.is_superseded()
        && node.beat_of(node) > Some(0)
        && others.all(|other| other.beat_of(node) < node.beat_of(node))
}

fn trust(node: &Node, why: &str) -> Decision {
    let order = Order::Trust { domain_uuid: node.data().map(|data| data.domain_uuid.clone()).unwrap_or_default() };
    Action::order(node, order).because("VolumeTrusted", format!("Accepting the volume of {}: {why}", node.name)).into()
}

fn refresh_node(state: &ClusterState, node: &Node, why: &str) -> Decision {
    let ticket = request(state, node).cloned();
    let wait = |what: String| {
        Blocker::new("WaitingToRefresh", format!("{} must be refreshed, as {why}, and {what}", node.name)).into()
    };
    if is_ahead(state, node) && ticket.is_none() {
        return match &state.silent()[..] {
            [] if state
                .nodes
                .iter()
                .all(|other| !state.is_member(other) || other.reports(|report| !report.beats.is_empty())) =>
            {
                trust(node, "it has changes that no other has")
            }
            _ => wait("waits for its peers, since it may have changes that they lack".to_owned()),
        };
    }
    if let Some(last_failure) = node.last_failure() {
        let cannot_seed = node.reports(|report| report.revision < SEEDS_SINCE);
        let hint =
            if cannot_seed { ". If the database is large, delete the pod: its agent is too old for that" } else { "" };
        return Blocker::new(FAILED, format!("Refreshing {}: {last_failure}{hint}", node.name)).into();
    }
    let (source, supplier) = match supplier(state, node) {
        Ok(supplier) => supplier,
        Err(what) => return wait(what),
    };
    let order = match node.database() {
        Some(database) if needs_seed(state, node, &source) => {
            let note = format!("Refreshing {} from a backup of {source}, as {why}", node.name);
            let domain_uuid = state.pin.uuid.clone().unwrap_or_default();
            let seeding = Seeding {
                source,
                database: database.clone(),
                domain_uuid,
                epoch: state.pin.history.epoch.clone(),
                ticket,
            };
            return Action::Seed { node: node.name.clone(), seeding }.because("NodeRefreshed", note).into();
        }
        Some(database) => {
            Order::Refresh { database: database.clone(), supplier, domain_uuid: state.pin.uuid.clone(), ticket }
        }
        None if node.reports(|report| report.failing) => {
            let note = format!("Moving the database of {} aside, as its server fails and {why}", node.name);
            return Action::order(node, Order::SetAside { domain_uuid: None, ticket })
                .because("DatabaseSetAside", note)
                .into();
        }
        None => return wait("its server is starting".to_owned()),
    };
    Action::order(node, order)
        .because("NodeRefreshed", format!("Refreshing {} from {source}, as {why}", node.name))
        .into()
}

/// Whether to start from a backup of `source`, because Kanidm's own refresh cannot work or has just failed.
fn needs_seed(state: &ClusterState, node: &Node, source: &str) -> bool {
    // A peer in another cluster has no agent that would give us a backup.
    let Some(source) = state.nodes.iter().find(|other| other.name == source) else {
        return false;
    };
    let is_large = source.disk().is_some_and(|disk| disk.database > MAX_REFRESH_BYTES);
    node.reports(|report| report.revision >= SEEDS_SINCE && (is_large || report.has_failed_refresh))
}

/// The reason of a blocker that repeats an agent's last failure.
pub const FAILED: &str = "RefreshFailed";

/// The name of the peer to copy from and the link to it, or else what is awaited.
fn supplier(state: &ClusterState, node: &Node) -> Result<(String, Link), String> {
    let others = || state.nodes.iter().filter(|other| other.name != node.name);
    let silent: Vec<_> = others().filter(|other| other.database().is_none()).collect();
    // One that is to be refreshed itself, or that is read-only and so may have changes that must not
    // spread, is a source only if nothing better can turn up.
    let flaws = |other: &Node| (request(state, other).is_some(), other.is_read_only());
    let may_turn_up = |other: &Node| {
        other.database().is_none() && other.wanted && other.claim.as_ref().is_none_or(|claim| claim.bound)
    };
    let best = others().filter(|other| may_turn_up(other) || state.is_trusted(other)).map(flaws).min();
    let mut sources: Vec<_> =
        state.serving().filter(|other| other.name != node.name && Some(flaws(other)) == best).collect();

    if sources.is_empty() {
        let is_alone = silent.is_empty() && !others().any(|other| state.is_trusted(other));
        return match state.upstream.as_ref().filter(|_| is_alone) {
            Some(address) => upstream(state, node).map(|link| (address.clone(), link)),
            None if silent.is_empty() => Err("waits for a member that is Ready".to_owned()),
            None => Err(format!("waits for {}", names_of(silent))),
        };
    }
    sources.retain(|source| node.minor().is_none() || source.minor() == node.minor());
    if sources.is_empty() {
        return Err("no Ready member runs its minor version. Put the image back until it has the data".to_owned());
    }
    if node.database().is_some() {
        has_settled(state, node)?;
    }
    let is_able =
        |source: &&Node| !source.runs_old_config() && source.certificate.as_ref() == source.known_certificate();
    let link = |source: &Node| Some((source.name.clone(), state.roster.entry(&source.name)?.link()?));
    sources
        .into_iter()
        .filter(is_able)
        .find_map(link)
        .ok_or_else(|| "waits for a member to learn its certificate".to_owned())
}

/// The link to the peer whose domain this cluster joins, or else what is awaited.
pub fn upstream(state: &ClusterState, node: &Node) -> Result<Link, String> {
    has_settled(state, node)?;
    let link = state.external.iter().find(|link| Some(&link.address) == state.upstream.as_ref());
    link.cloned().ok_or_else(|| "waits for the certificate of the peer with automaticRefresh".to_owned())
}

/// Checks that a node can be refreshed: its peers know its certificate, and it has mounted the current roster and pin.
fn has_settled(state: &ClusterState, node: &Node) -> Result<(), String> {
    if node.certificate.is_none() || node.certificate.as_ref() != node.known_certificate() {
        Err("waits for a certificate of its own".to_owned())
    } else if !node
        .reports(|report| report.mounted_roster.as_ref() == Some(&state.roster_digest) && report.pin == state.pin.uuid)
    {
        Err("waits for its configuration".to_owned())
    } else {
        Ok(())
    }
}
