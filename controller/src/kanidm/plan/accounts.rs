//! What is missing of the entries that Kaniward keeps inside Kanidm: its service accounts, and the heartbeats.

use std::collections::BTreeSet;

use kaniward_directory::{Attribute, Entry};

use super::step::Step;
use crate::kanidm::state::{ClusterState, Node, Pin};

/// The reason while Kaniward has no API token, which leaves the servers usable.
pub const NO_TOKEN: &str = "NoApiToken";

/// The server to write to, unless `steps` have just stopped it or changed the domain, or a restore is under way.
pub fn usable_writer<'a>(state: &'a ClusterState, steps: &[Step], pin_now: &Pin) -> Option<&'a Node> {
    let writer = state.writer()?;
    let is_stopped = steps.iter().any(|step| step.action.stops() == Some(&writer.name));
    (!is_stopped && pin_now.uuid == state.pin.uuid && state.pin.history.restore.is_none()).then_some(writer)
}

/// What one of our service accounts needs.
#[derive(Debug, PartialEq, Eq)]
pub enum Repair {
    Nothing,
    /// Its token works, and someone has taken it out of a group.
    Groups,
    /// No stored token works, so the account itself may be gone.
    Everything,
}

/// `account` is the entry that the stored token leads to, if it is accepted.
pub fn repair(account: Option<&Entry>, groups: &[&str]) -> Repair {
    match account {
        None => Repair::Everything,
        Some(account) if groups.iter().all(|group| account.refers(Attribute::MemberOf, group)) => Repair::Nothing,
        Some(_) => Repair::Groups,
    }
}

/// The changes to the groups that carry heartbeats. Deletions come first.
#[derive(Debug, PartialEq, Eq)]
pub struct HeartbeatGroups<'a> {
    pub delete: Vec<&'a str>,
    pub create: BTreeSet<String>,
}

/// `found` is the result of a search for `prefix`, which also finds groups that only have it inside their names.
pub fn heartbeat_groups<'a>(prefix: &str, wanted: BTreeSet<String>, found: &'a [Entry]) -> HeartbeatGroups<'a> {
    let mut changes = HeartbeatGroups { delete: vec![], create: wanted };
    for group in found.iter().filter(|group| group.name().starts_with(prefix)) {
        // If the agents' account was deleted, its successor cannot write the groups that it managed.
        let is_usable = group.first(Attribute::ManagedBy).is_some();
        if !(is_usable && changes.create.remove(group.name())) {
            changes.delete.push(group.name());
        }
    }
    changes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kanidm::plan::{
        Action,
        tests::{member, state},
    };

    #[test]
    fn a_token_is_replaced_only_if_it_leads_to_no_account() {
        let member_of = |groups: &[&str]| Some(Entry::default().with(Attribute::MemberOf, groups));
        let cases = [
            (None, Repair::Everything),
            (member_of(&["a@idm.example.com"]), Repair::Groups),
            (member_of(&["a@idm.example.com", "b@idm.example.com", "c@idm.example.com"]), Repair::Nothing),
        ];
        for (account, expected) in cases {
            assert_eq!(repair(account.as_ref(), &["a", "b"]), expected);
        }
    }

    #[test]
    fn heartbeat_groups_follow_the_servers_and_those_of_others_stay() {
        let unmanaged = |name| Entry::default().with(Attribute::Name, &[name]);
        let managed = |name| unmanaged(name).with(Attribute::ManagedBy, &["agents"]);
        let found = [managed("beat-kept"), managed("beat-left"), unmanaged("beat-orphan"), unmanaged("my-beat-x")];
        let set = |names: &[&str]| names.iter().map(ToString::to_string).collect();
        assert_eq!(
            heartbeat_groups("beat", set(&["beat-kept", "beat-new", "beat-orphan"]), &found),
            HeartbeatGroups { delete: vec!["beat-left", "beat-orphan"], create: set(&["beat-new", "beat-orphan"]) }
        );
    }

    #[test]
    fn nothing_is_written_to_a_server_whose_report_a_step_has_outdated() {
        let cases = [
            ("a-1", "x", false, true),
            ("a-0", "x", false, false),
            ("a-1", "y", false, false),
            ("a-1", "x", true, false),
        ];
        for (replaced, pinned, is_restoring, is_usable) in cases {
            let mut state = state(Some("x"), [member("a-0"), member("a-1")]);
            state.pin.history.restore = is_restoring.then(Default::default);
            let steps = [Action::Replace { node: replaced.to_owned() }.because("", "")];
            let pin = Pin { uuid: Some(pinned.to_owned()), ..Pin::default() };
            assert_eq!(usable_writer(&state, &steps, &pin).is_some(), is_usable, "{replaced} {pinned} {is_restoring}");
        }
    }
}
