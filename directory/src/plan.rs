//! Comparing an entry with what is required of it.

use std::collections::{BTreeMap, BTreeSet};

use kaniward_api::identity::{JoinStrategy, bare_name};
use serde_json::Value;

use crate::{
    built_in::HIGH_PRIVILEGE,
    change::Change,
    desired::{Grants, Requirement},
    entry::{DISABLED, Entry, Map},
    schema::{Attribute, Class},
};

/// What a plan depends on beside the entry.
pub struct Context<'a> {
    /// Whether Kaniward depends on the entry with this name.
    pub is_reserved: &'a dyn Fn(&str) -> bool,
    /// The name of the entry with this name or UUID, if there is one.
    pub resolve: &'a dyn Fn(&str) -> Option<String>,
    /// Whether this is the value that was last sent for an attribute.
    pub was_sent: &'a dyn Fn(Attribute, &str) -> bool,
    /// Whether the entry is a service account that we do not manage, so that Kanidm hides its validity from us.
    pub hides_validity: bool,
}

/// What must change in an entry.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// The changes, in order.
    pub changes: Vec<Change>,
    /// References to entries that do not exist. The changes go ahead without them.
    pub missing: BTreeSet<String>,
}

/// The changes after which `entry` meets `requirements`.
pub fn plan(requirements: &[Requirement], entry: &Entry, context: &Context<'_>) -> Plan {
    let mut planner = Planner { entry, context, plan: Plan::default() };
    for requirement in requirements {
        if !planner.is_hidden_and_sent(requirement) {
            planner.require(requirement);
        }
    }
    planner.plan
}

struct Planner<'a> {
    entry: &'a Entry,
    context: &'a Context<'a>,
    plan: Plan,
}

impl Planner<'_> {
    /// A value that Kanidm hides from us counts as correct if it is the one that we last sent.
    fn is_hidden_and_sent(&self, requirement: &Requirement) -> bool {
        let entry = self.entry;
        let is_hidden_time = self.context.hides_validity && matches!(requirement, Requirement::Time(..));
        let was_sent = |(attribute, value): (Attribute, String)| {
            // Kanidm hides the manager only of an account in an admin group. Any other account that shows none has
            // lost it, because the manager's entry was deleted.
            let may_be_hidden = attribute != Attribute::ManagedBy || entry.refers(Attribute::MemberOf, HIGH_PRIVILEGE);
            may_be_hidden && entry.first(attribute).is_none() && (self.context.was_sent)(attribute, &value)
        };
        (entry.is_mostly_hidden() || is_hidden_time) && requirement.as_sent().is_some_and(was_sent)
    }

    fn require(&mut self, requirement: &Requirement) {
        let entry = self.entry;
        match requirement {
            Requirement::Class(class) => {
                self.plan.changes.extend((!entry.is(*class)).then_some(Change::AddClass(*class)));
            }
            Requirement::Values(attribute, values) => {
                self.replace_unless(has_exactly(entry, *attribute, values), *attribute, values);
            }
            Requirement::Mail(addresses) => {
                let has_primary = entry.first(Attribute::Mail) == addresses.first().map(String::as_str);
                let holds = has_primary && has_exactly(entry, Attribute::Mail, addresses);
                self.replace_unless(holds, Attribute::Mail, addresses);
            }
            Requirement::Time(attribute, time) => {
                let holds = entry.time(*attribute) == Some(*time);
                self.replace_unless(holds, *attribute, &[time]);
                // Its logins would work again once it is enabled. Kanidm lets nobody end those of a person.
                if !holds && *time == DISABLED && entry.is(Class::ServiceAccount) {
                    self.plan.changes.push(Change::Replace(Attribute::LoginSessions, vec![]));
                }
            }
            Requirement::Flag { attribute, value, default } => {
                let stored = entry.first(*attribute).map_or(*default, |text| text == "true");
                self.replace_unless(stored == *value, *attribute, &[value]);
            }
            Requirement::CaList(list) => {
                let attribute = Attribute::AttestationCaList;
                let holds = (self.context.was_sent)(attribute, list)
                    && device_names(list) == entry.all(attribute).map(str::to_owned).collect();
                self.replace_unless(holds, attribute, &[list]);
            }
            Requirement::References(attribute, ids) => self.set_references(*attribute, ids, |_| true),
            Requirement::Members { present, absent } => {
                let absent = BTreeSet::from_iter(absent);
                self.set_references(Attribute::Member, present, |name| absent.contains(name));
            }
            Requirement::SshKeys { present, absent } => self.ssh_keys(present, absent),
            Requirement::Scopes(map, grants) => self.grants(map, grants),
            Requirement::Claims(claims) => self.claims(claims),
        }
    }

    fn replace_unless(&mut self, holds: bool, attribute: Attribute, values: &[impl ToString]) {
        if !holds {
            self.plan.changes.push(Change::Replace(attribute, values.iter().map(ToString::to_string).collect()));
        }
    }

    /// The name of the entry with this name or UUID. One that does not exist is noted as missing.
    fn resolve(&mut self, id: &str) -> Option<String> {
        let name = (self.context.resolve)(id);
        self.plan.missing.extend(name.is_none().then(|| id.to_owned()));
        name
    }

    /// Adds the entries with these ids, and removes each other that `may_remove` allows.
    fn set_references(&mut self, attribute: Attribute, ids: &[String], may_remove: impl Fn(&String) -> bool) {
        let wanted: BTreeSet<_> = ids.iter().filter_map(|id| self.resolve(id)).collect();
        let is_manager = attribute == Attribute::ManagedBy;
        // The old manager stays until the new one exists.
        if is_manager && wanted.is_empty() {
            return;
        }
        let stored: BTreeSet<_> = self.entry.all(attribute).map(bare_name).collect();
        // A list of members for a built-in group such as idm_admins must not lock Kaniward out.
        let is_kept = |name: &str| !is_manager && self.entry.is_built_in() && (self.context.is_reserved)(name);
        let surplus = stored.difference(&wanted).filter(|name| may_remove(name) && !is_kept(name));
        self.plan.changes.extend(surplus.map(|name| Change::Remove(attribute, name.clone())));
        self.plan.changes.extend(wanted.difference(&stored).map(|name| Change::Add(attribute, name.clone())));
    }

    /// Kanidm keeps the old key if a tag is added twice, so one that differs is removed first.
    fn ssh_keys(&mut self, present: &BTreeMap<String, String>, absent: &BTreeSet<String>) {
        let stored: BTreeMap<_, _> = self.entry.ssh_keys().collect();
        // A comment is no part of a key.
        let is_same = |a: &str, b: &str| a.split_whitespace().take(2).eq(b.split_whitespace().take(2));
        for (tag, key) in &stored {
            if present.get(*tag).map_or(absent.contains(*tag), |wanted| !is_same(wanted, key)) {
                self.plan.changes.push(Change::RemoveSshKey((*tag).to_owned()));
            }
        }
        for (tag, key) in present {
            if stored.get(tag.as_str()).is_none_or(|stored| !is_same(key, stored)) {
                let words: Vec<_> = key.split_whitespace().collect();
                self.plan.changes.push(Change::AddSshKey(tag.clone(), words.join(" ")));
            }
        }
    }

    fn grants(&mut self, map: &Map, wanted: &Grants) {
        let mappings = self.entry.mappings().iter().filter(|mapping| mapping.map == *map);
        let stored: Grants =
            mappings.map(|mapping| (mapping.group.clone(), mapping.values.iter().cloned().collect())).collect();
        for group in stored.keys().filter(|group| !wanted.contains_key(*group)) {
            self.plan.changes.push(Change::RemoveMapping(map.clone(), group.clone()));
        }
        for (group, values) in wanted {
            if self.resolve(group).is_some() && stored.get(group) != Some(values) {
                self.plan.changes.push(Change::SetMapping(map.clone(), group.clone(), values.clone()));
            }
        }
    }

    fn claims(&mut self, wanted: &BTreeMap<String, (JoinStrategy, Grants)>) {
        let mappings = self.entry.mappings();
        let stored = mappings.iter().filter_map(|mapping| match &mapping.map {
            Map::Claim(name) => Some(name),
            Map::Scopes | Map::SupScopes => None,
        });
        let unwanted = Default::default();
        for claim in stored.chain(wanted.keys()).collect::<BTreeSet<_>>() {
            let map = Map::Claim(claim.clone());
            let (join, grants) = wanted.get(claim).unwrap_or(&unwanted);
            self.grants(&map, grants);
            // A claim that loses its last group may lose its strategy with it, so one of its groups must stay.
            let keeps_strategy =
                mappings.iter().any(|old| old.map == map && old.join == Some(*join) && grants.contains_key(&old.group));
            if !keeps_strategy && grants.keys().any(|group| (self.context.resolve)(group).is_some()) {
                self.plan.changes.push(Change::SetJoinStrategy(claim.clone(), *join));
            }
        }
    }
}

/// Whether an attribute has these values, in any order, and no others.
fn has_exactly(entry: &Entry, attribute: Attribute, values: &[String]) -> bool {
    entry.all(attribute).collect::<BTreeSet<_>>() == values.iter().map(String::as_str).collect()
}

/// The devices in the JSON of attestation CAs, which is all that Kanidm shows of it.
pub(crate) fn device_names(list: &str) -> BTreeSet<String> {
    fn values(object: &Value) -> impl Iterator<Item = &Value> {
        object.as_object().into_iter().flat_map(serde_json::Map::values)
    }
    let list: Value = serde_json::from_str(list).unwrap_or_default();
    let devices = values(&list["cas"]).flat_map(|authority| values(&authority["aaguids"]));
    devices.filter_map(|device| device["en"].as_str()).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::entry::Mapping;

    /// The changes for one requirement, where every entry exists.
    fn changes(requirement: &Requirement, entry: &Entry, was_sent: bool, hides_validity: bool) -> Vec<Change> {
        let resolve = |id: &str| Some(id.to_owned());
        let context =
            Context { is_reserved: &|_| false, resolve: &resolve, was_sent: &|_, _| was_sent, hides_validity };
        plan(std::slice::from_ref(requirement), entry, &context).changes
    }

    #[test]
    fn only_a_value_that_kanidm_may_be_hiding_is_taken_as_sent() {
        let hidden = Entry::new(&[Class::ServiceAccount], []);
        let shown = hidden.clone().with(Attribute::DisplayName, &["Robot"]);
        let privileged = hidden.clone().with(Attribute::MemberOf, &["idm_high_privilege@d"]);
        let expiry = Requirement::Time(Attribute::Expire, Timestamp::UNIX_EPOCH);
        let manager = Requirement::References(Attribute::ManagedBy, vec!["team".to_owned()]);
        // Whether it was sent, whether the validity is hidden, and whether it is written.
        let cases = [
            (&expiry, &shown, true, true, false),
            (&expiry, &shown, false, true, true),
            (&expiry, &shown, true, false, true),
            (&expiry, &hidden, true, false, false),
            (&manager, &hidden, true, true, true),
            (&manager, &privileged, true, true, false),
        ];
        for (row, (requirement, entry, was_sent, hides_validity, is_written)) in cases.into_iter().enumerate() {
            assert_eq!(!changes(requirement, entry, was_sent, hides_validity).is_empty(), is_written, "row {row}");
        }
    }

    #[test]
    fn attestation_authorities_are_written_unless_they_were_sent_and_their_devices_show() {
        let list = Requirement::CaList(r#"{"cas": {"a": {"aaguids": {"1": {"en": "Key"}}}}}"#.to_owned());
        for (device, was_sent, is_written) in [("Key", true, false), ("Key", false, true), ("Other", true, true)] {
            let entry = Entry::default().with(Attribute::AttestationCaList, &[device]);
            assert_eq!(!changes(&list, &entry, was_sent, false).is_empty(), is_written, "{device} {was_sent}");
        }
    }

    #[test]
    fn a_claim_gets_its_strategy_again_if_it_loses_every_group() {
        let map = Map::Claim("roles".to_owned());
        let values = ["admin".to_owned()];
        let join = JoinStrategy::Csv;
        let stored =
            Mapping { map: map.clone(), group: "old".to_owned(), values: values.clone().into(), join: Some(join) };
        let entry = Entry::default().with_mappings([stored]);
        let for_group = |group: &str| {
            let grants = Grants::from([(group.to_owned(), values.clone().into())]);
            changes(&Requirement::Claims([("roles".to_owned(), (join, grants))].into()), &entry, false, false)
        };
        assert_eq!(for_group("old"), []);
        let expected = [
            Change::RemoveMapping(map.clone(), "old".to_owned()),
            Change::SetMapping(map, "new".to_owned(), values.clone().into()),
            Change::SetJoinStrategy("roles".to_owned(), join),
        ];
        assert_eq!(for_group("new"), expected);
    }
}
