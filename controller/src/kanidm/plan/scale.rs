//! How many pods each group runs, and what becomes of the claims of those that go.

use jiff::SignedDuration;
use kaniward_api::names;
use kaniward_client::agent::Handover;

use super::{Action, Decision, Hold, Node, World};

/// How long a leaving pod that does not answer is waited for. It may only be restarting.
const SILENCE: SignedDuration = SignedDuration::from_secs(30);

/// Whether a node that stays has the data, and takes over the clients.
pub fn is_covered(world: &World) -> bool {
    world.wanted().any(|node| world.is_trusted(node) && node.is_ready() && world.is_writable(node) && !node.is_doomed())
}

/// Whether kept claims must be asked, since nothing that runs is known to hold the data.
fn is_searching(world: &World) -> bool {
    let mut running = world.nodes.iter().filter(|node| node.wanted || node.counted);
    world.pin.uuid.is_none() || running.all(|node| node.database().is_some() && !world.is_member(node))
}

/// Whether a stopped node must run again to hand its changes over: it was the last to serve before a scale
/// to zero, and the groups that have come since may hold only an older state.
pub fn is_recalled(world: &World, node: &Node) -> bool {
    let last = &world.pin.history.groups;
    let is_left_out = last.contains(&node.group) && !world.wanted().any(|wanted| last.contains(&wanted.group));
    is_left_out && node.ordinal == 0 && !node.counted && !node.is_read_only()
}

/// What has become of the changes on a node that is told to leave.
fn handover(world: &World, node: &Node) -> Handover {
    match (&node.report, node.database()) {
        (_, Some(database)) if !database.holds_data => Handover::Done,
        (_, Some(_)) if !world.is_trusted(node) => Handover::Abandoned,
        _ if node.is_read_only() => Handover::Abandoned,
        (Ok(report), _) if report.suspicion.is_some() => Handover::Abandoned,
        (Ok(report), _) => report.handover.unwrap_or(Handover::Pending),
        (Err(_), _) if node.pod.as_ref().is_some_and(|pod| pod.unready_for < SILENCE) => Handover::Pending,
        (Err(_), _) => Handover::Abandoned,
    }
}

/// What a node's claim should be marked with. The mark is set before the pod goes, since the
/// knowledge that nothing is lost would go with it.
fn release<'a>(world: &'a World, node: &Node) -> Option<&'a String> {
    let is_done = !node.wanted && is_covered(world) && handover(world, node) == Handover::Done;
    world.pin.uuid.as_ref().filter(|_| is_done && world.deletes_claims)
}

fn stays(world: &World, node: &Node) -> bool {
    let has_volume =
        node.claim.as_ref().is_some_and(|claim| claim.bound) || (node.is_ephemeral() && world.may_hold_data(node));
    if node.wanted {
        true
    } else if !has_volume || world.wanted().next().is_none() {
        // Scaling to zero is a request to stop, and every claim is kept.
        false
    } else if is_recalled(world, node) {
        true
    } else if is_covered(world) {
        let is_unmarked = node
            .claim
            .as_ref()
            .zip(release(world, node))
            .is_some_and(|(claim, mark)| claim.released.as_ref() != Some(mark));
        node.counted && (handover(world, node) == Handover::Pending || is_unmarked)
    } else {
        node.counted || is_searching(world)
    }
}

/// The count for a group's StatefulSet, which can only drop its highest ordinals.
pub fn replicas(world: &World, group: &str) -> i32 {
    let highest = world.nodes.iter().rev().find(|node| node.group == group && stays(world, node));
    highest.map_or(0, |node| node.ordinal + 1)
}

pub fn decide(world: &World) -> Decision {
    let marks = world.nodes.iter().filter_map(|node| {
        let claim = node.claim.as_ref()?;
        let mark = release(world, node);
        let action = Action::Mark { node: node.name.clone(), released: mark.cloned() };
        (claim.released.as_ref() != mark).then(|| match mark {
            Some(_) => action.because("ClaimReleased", format!("Nothing is only on the claim of {}", node.name)),
            None => action.because("ClaimRetained", format!("Keeping the claim of {} after all", node.name)),
        })
    });
    let is_spare = |node: &&Node| {
        let is_released =
            node.claim.as_ref().is_some_and(|claim| claim.released.is_some() && claim.released == world.pin.uuid);
        is_released && world.deletes_claims && is_covered(world) && !node.counted && node.pod.is_none()
    };
    let deletions = world.idle.iter().filter(is_spare).map(|node| {
        let note = format!("Deleting claim {}, as whenScaled asks", names::claim(&node.name));
        Action::DeleteClaim { node: node.name.clone() }.because("ClaimDeleted", note)
    });

    let why = if is_covered(world) {
        "until a server that stays has its changes"
    } else {
        "until another server has the data"
    };
    let leaving = world.nodes.iter().filter(|node| !node.wanted).map(|node| format!("{} runs {why}", node.name));
    Decision { steps: marks.chain(deletions).collect(), hold: Hold::joined("ReplicasLeaving", leaving) }
}

/// The nodes that are being stopped without proof that their last changes have reached a peer.
pub fn abandoned(world: &World) -> impl Iterator<Item = &Node> {
    let is_abandoned = |node: &&Node| node.counted && is_covered(world) && handover(world, node) == Handover::Abandoned;
    world.idle.iter().filter(is_abandoned).filter(|node| node.claim.as_ref().is_some_and(|claim| claim.bound))
}
