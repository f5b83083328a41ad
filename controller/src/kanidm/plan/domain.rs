//! Which domain the cluster is. It is pinned once, from a node that holds data.

use std::collections::BTreeSet;

use kaniward_api::annotations::{DOMAIN_UUID, REINITIALIZE};
use kaniward_client::agent::{Database, Order};

use super::{
    bootstrap, refresh, scale,
    step::{Action, Decision},
};
use crate::{
    kanidm::state::{ClusterState, History, Node, Pin, names_of},
    runtime::conditions::Blocker,
};

pub const WAITING: &str = "WaitingForNodes";
pub const CLAIMS_UNASKED: &str = "ClaimsUnasked";
/// What the ticket of a refresh starts with if it joins another cluster's domain.
const JOIN: &str = "join-";

pub fn decide(state: &ClusterState) -> Decision {
    match &state.pin.uuid {
        Some(pin) => keep(state, pin),
        None => choose(state),
    }
}

/// With a pin: keeps its history up to date, and gives it up only on request or with ephemeral storage.
fn keep(state: &ClusterState, pin: &String) -> Decision {
    let history = &state.pin.history;
    let unpin = |retired| {
        Action::Pin(Pin {
            uuid: None,
            history: History { retired, takeover: history.takeover.clone(), ..History::default() },
        })
    };

    if state.reinitialize.as_ref() == Some(pin) && !history.retired.contains(pin) {
        let retired = history.retired.iter().chain([pin]).cloned().collect();
        return unpin(retired)
            .because("DomainRetired", format!("Giving up domain {pin}, as {REINITIALIZE} asks"))
            .into();
    }
    let members: Vec<_> = state.nodes.iter().filter(|node| state.is_member(node)).collect();
    if !members.is_empty() {
        let next = updated_history(state, &members);
        let version = next.version.as_deref().unwrap_or("of an unknown version");
        let groups = Vec::from_iter(next.groups.clone());
        let note = format!("The domain runs on Kanidm {version}, in {}", groups.join(", "));
        let step = (next != *history)
            .then(|| Action::Pin(Pin { uuid: Some(pin.clone()), history: next }).because("PinUpdated", note));
        return Decision { steps: step.into_iter().collect(), blocker: None };
    }
    if state.nodes.is_empty() || !state.silent().is_empty() {
        return Decision::default();
    }
    if history.ephemeral {
        let note = format!("Domain {pin} was lost with its ephemeral storage; starting anew");
        return unpin(history.retired.clone()).because("DomainLost", note).into();
    }
    let is_live = |data: &Database| !history.retired.contains(&data.domain_uuid);
    if let Some(decision) = bootstrap::decide(state).filter(|_| !state.nodes.iter().filter_map(Node::data).any(is_live))
    {
        return decision;
    }
    let message = match &state.upstream {
        Some(upstream) => format!(
            "No volume holds domain {pin}, so it is fetched from {upstream}. If that has another, annotate with {REINITIALIZE}: {pin}"
        ),
        None => format!(
            "No volume holds domain {pin}. Restore one, or start anew with the annotation {REINITIALIZE}: {pin}"
        ),
    };
    Blocker::new("DataLost", message).into()
}

/// The history, with what the members show of the domain's version and storage.
fn updated_history(state: &ClusterState, members: &[&Node]) -> History {
    let mut history = state.pin.history.clone();
    history.ephemeral &= members.iter().all(|node| node.is_ephemeral());
    if !state.nodes.iter().any(|node| scale::must_run_again(state, node)) {
        let writers = state.wanted().filter(|node| state.is_writable(node));
        history.groups = writers.map(|node| node.group.clone()).collect();
    }
    // Among equals the writer is chosen, because it is replaced last and so has an image that is known to work.
    let newest = members.iter().rev().max_by_key(|node| node.minor());
    // A silent node may be the one that has migrated.
    if let Some(node) = newest.filter(|node| state.silent().is_empty() || node.minor() > history.minor()) {
        history.version = node.version().map(str::to_owned);
        history.image = node.pod.as_ref().map(|pod| pod.image.clone());
    }
    history
}

/// Without a pin: takes the domain that the volumes agree on, or starts one if all are empty.
fn choose(state: &ClusterState) -> Decision {
    // The peer that is joined may well have the very domain that was given up here.
    let is_live = |node: &Node, data: &Database| {
        !state.pin.history.retired.contains(&data.domain_uuid) || node.ticket() == Some(&join_ticket(state))
    };
    let holders: Vec<_> =
        state.nodes.iter().filter_map(|node| Some((node, node.data().filter(|data| is_live(node, data))?))).collect();
    let domains: BTreeSet<_> = holders.iter().map(|(_, data)| &data.domain_uuid).collect();

    if let Some(blocker) = &state.pin_blocker {
        return blocker.clone().into();
    }
    if let Some((node, data)) = holders.iter().find(|(_, data)| Some(&data.domain_uuid) == state.chosen_domain.as_ref())
    {
        return pin(state, node, data);
    }
    if !state.silent().is_empty() {
        return Blocker::new(
            WAITING,
            format!("Waiting to learn what is on the volumes of {}", names_of(state.silent())),
        )
        .into();
    }
    match holders.first() {
        None => begin(state),
        Some((node, data)) if domains.len() == 1 => pin(state, node, data),
        Some(_) => {
            let held: Vec<_> =
                holders.iter().map(|(node, data)| format!("{} holds {}", node.name, data.domain_uuid)).collect();
            let message = format!(
                "The nodes hold different domains: {}. Choose one with the annotation {DOMAIN_UUID}",
                held.join(", ")
            );
            Blocker::new("DomainsDiffer", message).into()
        }
    }
}

fn pin(state: &ClusterState, node: &Node, data: &Database) -> Decision {
    if data.domain_name != state.domain {
        let message = format!(
            "{} holds the domain {}, not {}. Create the Kanidm with that domain",
            node.name, data.domain_name, state.domain
        );
        return Blocker::new("DomainNameDiffers", message).into();
    }
    let members: Vec<_> = state.nodes.iter().filter(|other| other.data() == Some(data)).collect();
    let history = History {
        domain: Some(data.domain_name.clone()),
        ephemeral: members.iter().all(|member| member.is_ephemeral()),
        joined: members.iter().any(|member| member.ticket().is_some_and(|ticket| ticket.starts_with(JOIN))),
        // An earlier Kanidm may have been restored while one of these volumes was away.
        epoch: members.iter().filter_map(|member| member.report.as_ref().ok()?.data_epoch.clone()).max(),
        ..updated_history(state, &members)
    };
    let note = format!("Pinned domain {}, which {} holds", data.domain_uuid, node.name);
    Action::Pin(Pin { uuid: Some(data.domain_uuid.clone()), history }).because("DomainPinned", note).into()
}

/// Marks a volume as joined since the last domain was given up.
fn join_ticket(state: &ClusterState) -> String {
    format!("{JOIN}{}", state.pin.history.retired.last().map_or("", String::as_str))
}

/// Gives the first node a domain. Every volume has been asked, and none holds data that counts.
fn begin(state: &ClusterState) -> Decision {
    let Some((node, database)) = state.wanted().next().and_then(|node| Some((node, node.database()?))) else {
        return Blocker::new("NoReplicas", "No server has run yet").into();
    };
    // Data put on a pod that is about to be replaced would keep that pod from being replaced.
    if node.is_outdated() && !database.holds_data {
        return Blocker::new(WAITING, format!("Waiting for {} to be replaced", node.name)).into();
    }
    if let Some(upstream) = &state.upstream {
        return join(state, node, database, upstream);
    }
    if let Some(decision) = bootstrap::decide(state) {
        return decision;
    }
    if let Some(blocker) = &state.bootstrap_blocker {
        return blocker.clone().into();
    }
    if database.holds_data {
        // The ticket wipes any mark of an earlier join.
        let order = Order::SetAside { domain_uuid: Some(database.domain_uuid.clone()), ticket: Some(String::new()) };
        let note = format!("Moving the given-up domain {} aside on {}", database.domain_uuid, node.name);
        return Action::order(node, order).because("DatabaseSetAside", note).into();
    }
    Action::Bootstrap { node: node.name.clone() }
        .because("DomainFounded", format!("Starting a new domain on {}", node.name))
        .into()
}

fn join(state: &ClusterState, node: &Node, database: &Database, upstream: &str) -> Decision {
    let note = format!("Joining the domain of {upstream} on {}", node.name);
    match (node.last_failure(), refresh::upstream(state, node)) {
        (Some(last_failure), _) => Blocker::new(refresh::FAILED, format!("{note}: {last_failure}")).into(),
        (_, Err(what)) => Blocker::new(WAITING, format!("{} must join {upstream}, and {what}", node.name)).into(),
        (_, Ok(supplier)) => {
            let order = Order::Refresh {
                database: database.clone(),
                supplier,
                domain_uuid: None,
                ticket: Some(join_ticket(state)),
            };
            Action::order(node, order).because("DomainJoined", note).into()
        }
    }
}
