//! Which domain the cluster is. It is pinned once, from a node that holds data.

use std::collections::BTreeSet;

use kaniward_api::annotations::{DOMAIN_UUID, REINITIALIZE};
use kaniward_client::agent::{Database, Order};

use super::{Action, Decision, Hold, Node, World, listed, refresh, scale};
use crate::kanidm::pin::{History, Pin};

pub const WAITING: &str = "WaitingForNodes";
/// What the ticket of a refresh starts with if it joins another cluster's domain.
const JOIN: &str = "join-";

pub fn decide(world: &World) -> Decision {
    match &world.pin.uuid {
        Some(pin) => keep(world, pin),
        None => choose(world),
    }
}

fn keep(world: &World, pin: &String) -> Decision {
    let history = &world.pin.history;
    let unpin = |retired| {
        Action::Pin(Pin {
            uuid: None,
            history: History { retired, takeover: history.takeover.clone(), ..History::default() },
        })
    };

    if world.reinitialize.as_ref() == Some(pin) && !history.retired.contains(pin) {
        let retired = history.retired.iter().chain([pin]).cloned().collect();
        return unpin(retired)
            .because("DomainRetired", format!("Giving up domain {pin}, as {REINITIALIZE} asks"))
            .into();
    }
    let members: Vec<_> = world.nodes.iter().filter(|node| world.is_member(node)).collect();
    if !members.is_empty() {
        let next = noted(world, &members);
        let version = next.version.as_deref().unwrap_or("of an unknown version");
        let groups = Vec::from_iter(next.groups.clone());
        let note = format!("The domain runs on Kanidm {version}, in {}", groups.join(", "));
        let step = (next != *history)
            .then(|| Action::Pin(Pin { uuid: Some(pin.clone()), history: next }).because("PinUpdated", note));
        return Decision { steps: step.into_iter().collect(), hold: None };
    }
    if world.nodes.is_empty() || !world.silent().is_empty() {
        return Decision::default();
    }
    if history.ephemeral {
        let note = format!("Domain {pin} was lost with its ephemeral storage; starting anew");
        return unpin(history.retired.clone()).because("DomainLost", note).into();
    }
    let message = match &world.upstream {
        Some(upstream) => format!(
            "No volume holds domain {pin}, so it is fetched from {upstream}. If that has another, annotate with {REINITIALIZE}: {pin}"
        ),
        None => format!(
            "No volume holds domain {pin}. Restore one, or start anew with the annotation {REINITIALIZE}: {pin}"
        ),
    };
    Hold::new("DataLost", message).into()
}

/// The history, with what the members show of the domain's version and storage.
fn noted(world: &World, members: &[&Node]) -> History {
    let mut history = world.pin.history.clone();
    history.ephemeral &= members.iter().all(|node| node.is_ephemeral());
    if !world.nodes.iter().any(|node| scale::is_recalled(world, node)) {
        let writers = world.wanted().filter(|node| world.is_writable(node));
        history.groups = writers.map(|node| node.group.clone()).collect();
    }
    // Of one minor, the writer's is taken: it is replaced last, and so has an image that is known to work.
    let newest = members.iter().rev().max_by_key(|node| node.minor());
    // A silent node may be the one that has migrated.
    if let Some(node) = newest.filter(|node| world.silent().is_empty() || node.minor() > history.minor()) {
        history.version = node.version().map(str::to_owned);
        history.image = node.pod.as_ref().map(|pod| pod.image.clone());
    }
    history
}

fn choose(world: &World) -> Decision {
    // The peer that is joined may well have the very domain that was given up here.
    let is_live = |node: &Node, data: &Database| {
        !world.pin.history.retired.contains(&data.domain_uuid) || node.ticket() == Some(&join_ticket(world))
    };
    let holders: Vec<_> =
        world.nodes.iter().filter_map(|node| Some((node, node.data().filter(|data| is_live(node, data))?))).collect();
    let domains: BTreeSet<_> = holders.iter().map(|(_, data)| &data.domain_uuid).collect();

    if let Some(hold) = &world.pin_blocker {
        return hold.clone().into();
    }
    if let Some((node, data)) = holders.iter().find(|(_, data)| Some(&data.domain_uuid) == world.chosen_domain.as_ref())
    {
        return pin(world, node, data);
    }
    if !world.silent().is_empty() {
        return Hold::new(WAITING, format!("Waiting to learn what is on the volumes of {}", listed(world.silent())))
            .into();
    }
    match holders.first() {
        None => begin(world),
        Some((node, data)) if domains.len() == 1 => pin(world, node, data),
        Some(_) => {
            let held: Vec<_> =
                holders.iter().map(|(node, data)| format!("{} holds {}", node.name, data.domain_uuid)).collect();
            let message = format!(
                "The nodes hold different domains: {}. Choose one with the annotation {DOMAIN_UUID}",
                held.join(", ")
            );
            Hold::new("DomainsDiffer", message).into()
        }
    }
}

fn pin(world: &World, node: &Node, data: &Database) -> Decision {
    if data.domain_name != world.domain {
        let message = format!(
            "{} holds the domain {}, not {}. Create the Kanidm with that domain",
            node.name, data.domain_name, world.domain
        );
        return Hold::new("DomainNameDiffers", message).into();
    }
    let members: Vec<_> = world.nodes.iter().filter(|other| other.data() == Some(data)).collect();
    let history = History {
        domain: Some(data.domain_name.clone()),
        ephemeral: members.iter().all(|member| member.is_ephemeral()),
        joined: members.iter().any(|member| member.ticket().is_some_and(|ticket| ticket.starts_with(JOIN))),
        // An earlier Kanidm may have been restored while one of these volumes was away.
        epoch: members.iter().filter_map(|member| member.report.as_ref().ok()?.data_epoch.clone()).max(),
        ..noted(world, &members)
    };
    let note = format!("Pinned domain {}, which {} holds", data.domain_uuid, node.name);
    Action::Pin(Pin { uuid: Some(data.domain_uuid.clone()), history }).because("DomainPinned", note).into()
}

/// Marks a volume as joined since the last domain was given up.
fn join_ticket(world: &World) -> String {
    format!("{JOIN}{}", world.pin.history.retired.last().map_or("", String::as_str))
}

/// Gives the first node a domain. Every volume has been asked, and none holds data that counts.
fn begin(world: &World) -> Decision {
    let Some((node, database)) = world.wanted().next().and_then(|node| Some((node, node.database()?))) else {
        return Hold::new("NoReplicas", "No server has run yet").into();
    };
    // Data put on a pod that is about to be replaced would keep that pod from being replaced.
    if node.is_outdated() && !database.holds_data {
        return Hold::new(WAITING, format!("Waiting for {} to be replaced", node.name)).into();
    }
    if let Some(upstream) = &world.upstream {
        return join(world, node, database, upstream);
    }
    if let Some(hold) = &world.birth_blocker {
        return hold.clone().into();
    }
    if database.holds_data {
        // The ticket wipes any mark of an earlier join.
        let order = Order::SetAside { domain_uuid: Some(database.domain_uuid.clone()), ticket: Some(String::new()) };
        let note = format!("Moving the given-up domain {} aside on {}", database.domain_uuid, node.name);
        return Action::order(node, order).because("DatabaseSetAside", note).into();
    }
    Action::Found { node: node.name.clone() }
        .because("DomainFounded", format!("Starting a new domain on {}", node.name))
        .into()
}

fn join(world: &World, node: &Node, database: &Database, upstream: &str) -> Decision {
    let note = format!("Joining the domain of {upstream} on {}", node.name);
    match (node.setback(), refresh::upstream(world, node)) {
        (Some(setback), _) => Hold::new(refresh::FAILED, format!("{note}: {setback}")).into(),
        (_, Err(what)) => Hold::new(WAITING, format!("{} must join {upstream}, and {what}", node.name)).into(),
        (_, Ok(supplier)) => {
            let order = Order::Refresh {
                database: database.clone(),
                supplier,
                domain_uuid: None,
                ticket: Some(join_ticket(world)),
            };
            Action::order(node, order).because("DomainJoined", note).into()
        }
    }
}
