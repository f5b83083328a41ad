//! Doing to a copy of a directory what the controller would do to the real one.

use std::collections::{BTreeSet, HashMap, HashSet};

use jiff::Timestamp;
use kaniward_api::{
    identity::{
        DeletionPolicy, KanidmKey, Kind, Spec,
        record::{Applied, Record},
    },
    kanidm::IdentityPolicy,
    rules::{check_removed_fields, syntax::is_uuid},
    tenancy::Access,
};
use kaniward_directory::{
    Attribute, Class, Context, Desired, Entries, Entry, Graph, History, NewEntry, Requirement,
    built_in::{self, HIGH_PRIVILEGE},
    cyclic_groups, desired, differences, keep_groups_of_cycles, plan, some_of,
};

use super::{
    Manifests,
    model::{Action, EntryChange},
    spec_changes::changes_beside_attributes,
};
use crate::{
    directory::{Directory, noun},
    resource::{Resource, Tenants},
};

/// How many names a note lists.
const MAX_NAMES: usize = 10;

pub struct Outcome {
    pub directory: Directory,
    pub changes: Vec<EntryChange>,
    pub found: Vec<String>,
    pub notes: Vec<String>,
}

/// A new Kanidm. A name that some manifests refer to and do not define may exist all the same, and may be a group, so
/// it gets an empty one.
pub fn empty(kanidm: KanidmKey, old: &[Resource], new: &[Resource]) -> Directory {
    let mut entries = built_in::entries();
    let mut incomplete: BTreeSet<_> =
        entries.values().filter(|entry| entry.is(Class::Group)).map(|entry| entry.name().to_owned()).collect();
    let names = |resource: &Resource| [resource.target.entry.clone()].into_iter().chain(resource.renamed_from());
    let defined: HashSet<_> = old.iter().chain(new).flat_map(names).collect();
    for resource in old.iter().chain(new).filter(|resource| resource.kind != Kind::Person) {
        let Ok(spec) = &resource.spec else { continue };
        for name in desired(&resource.target.entry, spec).references() {
            if !defined.contains(name) && !entries.contains_key(name) {
                entries.insert(name.clone(), Entry::new(&[Class::Group], []).with(Attribute::Name, &[name]));
                incomplete.insert(name.clone());
            }
        }
    }
    Directory { kanidm, entries, resources: vec![], account: None, incomplete, applied: HashMap::new() }
}

/// Deletes the resources that `new` lacks, and reconciles all that it has.
pub fn apply(before: &Directory, new: Manifests<'_>, now: Timestamp) -> Outcome {
    let mut simulation = Simulation {
        before,
        tenants: new.tenants,
        policy: new.tenants.policy(&before.kanidm),
        now,
        former_names: new.resources.iter().filter_map(Resource::renamed_from).collect(),
        applied: HashMap::new(),
        earlier: before.resources.iter().map(|resource| (resource.key(), resource)).collect(),
        entries: before.entries.clone(),
        incomplete: before.incomplete.clone(),
        changes: vec![],
        found: vec![],
        notes: vec![],
    };
    simulation.prune(&new.resources);
    // Every entry exists before any is filled in, which the controller gets to by trying again.
    let mut taken = HashSet::new();
    let claimed: Vec<_> = new.resources.iter().filter_map(|each| simulation.claim(each, &mut taken)).collect();
    simulation.reconcile(claimed);
    simulation.entries = keep_groups_of_cycles(simulation.entries);
    simulation.note_cycles();
    simulation.note_protected();
    let Simulation { entries, incomplete, applied, changes, found, notes, .. } = simulation;
    let directory = Directory {
        kanidm: before.kanidm.clone(),
        entries,
        resources: new.resources,
        account: before.account.clone(),
        incomplete,
        applied,
    };
    Outcome { directory, changes, found, notes }
}

struct Simulation<'a> {
    before: &'a Directory,
    tenants: &'a Tenants,
    /// It is absent if no manifest has the Kanidm.
    policy: Option<IdentityPolicy>,
    now: Timestamp,
    /// Every name in a `renamedFrom`, which no new entry gets.
    former_names: HashSet<String>,
    applied: HashMap<String, Applied>,
    earlier: HashMap<(Kind, &'a str, &'a str), &'a Resource>,
    entries: Entries,
    incomplete: BTreeSet<String>,
    changes: Vec<EntryChange>,
    found: Vec<String>,
    notes: Vec<String>,
}

/// A resource that has its entry.
struct Claimed<'a> {
    resource: &'a Resource,
    desired: Desired,
    is_created: bool,
}

impl Simulation<'_> {
    fn is_live(&self) -> bool {
        self.before.account.is_some()
    }

    fn note_for(&mut self, names: &[impl AsRef<str>], text: &str) {
        if !names.is_empty() {
            self.notes.push(format!("{text}: {}", some_of(names.iter().map(AsRef::as_ref), MAX_NAMES)));
        }
    }

    fn prune(&mut self, new: &[Resource]) {
        let staying: HashSet<_> = new.iter().map(Resource::key).collect();
        let owners = self.before.owners();
        let mut deleted = HashSet::new();
        let mut doubtful = vec![];
        for resource in self.before.resources.iter().filter(|resource| !staying.contains(&resource.key())) {
            let name = &resource.target.entry;
            let is_owner =
                !self.is_live() || owners.get(name.as_str()).is_some_and(|owner| owner.key() == resource.key());
            let Some(entry) = self.entries.get(name).filter(|_| is_owner) else { continue };
            let is_acted_on = !resource.is_paused() && self.tenants.access(resource) != Some(Access::None);
            let policy =
                resource.spec.as_ref().ok().filter(|_| is_acted_on && !entry.is_built_in()).map(Spec::deletion_policy);
            let is_deleted = match policy {
                None | Some(Some(DeletionPolicy::Retain)) => false,
                Some(Some(DeletionPolicy::Delete)) => true,
                Some(None) if self.is_live() => resource.record().is_some_and(|record| record.created),
                Some(None) => {
                    doubtful.push(name);
                    true
                }
            };
            let action = if is_deleted { Action::Delete } else { Action::Release };
            self.changes.push(EntryChange { action, kind: noun(resource.kind), name: name.clone(), fields: vec![] });
            deleted.extend(is_deleted.then_some(name.as_str()));
        }
        self.note_for(
            &doubtful,
            "These stay instead, with all their access, if they were found in Kanidm and not adopted",
        );
        let returning: Vec<_> =
            new.iter().map(|each| &each.target.entry).filter(|name| deleted.contains(name.as_str())).collect();
        self.note_for(&returning, "These go to another resource, which gets a new entry without the old credentials");
        let brake = self.policy.and_then(|policy| policy.deletion_brake);
        if let Some(brake) = brake.filter(|brake| i32::try_from(deleted.len()).is_ok_and(|count| count > brake.count)) {
            let count = brake.count;
            self.notes.push(format!(
                "The deletion brake lets at most {count} entries go, and keeps the rest until that is confirmed"
            ));
        }
        delete(&mut self.entries, &deleted);
    }

    /// Finds or creates a resource's entry, as far as the controller would.
    fn claim<'r>(&mut self, resource: &'r Resource, taken: &mut HashSet<&'r str>) -> Option<Claimed<'r>> {
        let name = &resource.target.entry;
        let access = self.tenants.access(resource);
        let desired = resource.spec.as_ref().map(|spec| desired(name, spec));
        let entry = self.entries.get(name);
        let earlier = self.earlier.get(&resource.key());
        let is_own =
            earlier.is_some_and(|earlier| !self.is_live() || earlier.status.uuid.as_deref() == entry.map(Entry::uuid));
        // Every rename that can be made has been, so an entry that still has the former name is out of reach.
        let former = resource.renamed_from().filter(|_| entry.is_none() || !is_own);
        let kept = former.as_ref().filter(|former| self.entries.contains_key(*former));
        let obstacle = match (&desired, entry) {
            (Err(fault), _) => Some(format!("it is invalid: {fault}")),
            _ if resource.is_paused() => Some("it is paused".to_owned()),
            _ if access == Some(Access::None) => Some("its Kanidm does not select its namespace".to_owned()),
            _ if kept.is_some() && (self.is_live() || !self.earlier.is_empty()) => kept.map(|former| {
                format!("it cannot rename {former}: that is another kind or another resource's, or {name} exists")
            }),
            _ if earlier.is_some_and(|earlier| earlier.target.entry != *name && earlier.spec.is_ok()) => Some(
                "admission denies a new name without renamedFrom, and a forced replace would delete the entry"
                    .to_owned(),
            ),
            (_, None) if self.former_names.contains(name) => {
                Some(format!("another resource has {name} in renamedFrom"))
            }
            _ if !taken.insert(name) => Some(format!("another resource has the name {name}")),
            (Ok(desired), Some(entry)) if !desired.classes.iter().all(|class| entry.is(*class)) => {
                Some(format!("{name} is another kind of entry"))
            }
            (_, Some(entry)) if access == Some(Access::Own) && (!is_own || entry.is_built_in()) => {
                Some(format!("{name} exists, and its namespace may not take that over"))
            }
            _ => None,
        };
        if let Some(obstacle) = obstacle {
            self.notes.push(format!("{resource} changes nothing, since {obstacle}"));
            return None;
        }
        let desired = desired.ok()?;
        let is_created = entry.is_none();
        if entry.is_some_and(|entry| !is_own && !entry.is_built_in()) {
            self.found.push(name.clone());
        }
        if let Some(former) = former.filter(|_| is_created && !self.is_live()) {
            self.notes.push(format!("{name} is not new if Kanidm has an entry {former} that no manifest shows"));
        }
        if is_created {
            self.entries.insert(name.clone(), NewEntry::of(&desired, &Record::default(), |_| None).into());
        }
        if let (false, Ok(Spec::Group(group))) = (self.is_live(), &resource.spec) {
            if group.members.is_some() && !group.is_additive() && !built_in::is_dynamic(name) {
                self.incomplete.remove(name);
            } else if is_created || group.is_additive() {
                self.incomplete.insert(name.clone());
            }
        }
        Some(Claimed { resource, desired, is_created })
    }

    fn reconcile(&mut self, claimed: Vec<Claimed<'_>>) {
        let by_uuid: HashMap<_, _> = self.before.entries.values().map(|entry| (entry.uuid(), entry.name())).collect();
        let mut missing = BTreeSet::new();
        let mut hidden = vec![];
        let mut left = vec![];
        let new_names = self.new_names(&claimed);
        let policy = self.policy.unwrap_or_default();
        for Claimed { resource, mut desired, is_created } in claimed {
            let name = &resource.target.entry;
            let Some((entry, spec)) = self.entries.get(name).zip(resource.spec.as_ref().ok()) else { continue };
            let resolve = |id: &str| {
                let name = by_uuid.get(id).copied().filter(|_| is_uuid(id)).unwrap_or(id);
                self.entries.contains_key(name).then(|| name.to_owned())
            };
            desired.follow_renames(|former| new_names.get(former).cloned());
            let history = History {
                entry,
                applied: &self.before.applied.get(name).filter(|_| !is_created).cloned().unwrap_or_default(),
                withdraws: policy.withdraws(),
                uuid_of: &|id| Some(self.entries.get(&resolve(id)?)?.uuid().to_owned()),
                now: self.now,
            };
            self.applied.insert(name.clone(), history.extend(spec, &mut desired).after);
            let was_sent = |attribute, value: &str| {
                let earlier = self.earlier.get(&resource.key()).and_then(|earlier| earlier.spec.as_ref().ok());
                let sent = Some((attribute, value.to_owned()));
                earlier.is_some_and(|spec| {
                    kaniward_directory::desired(name, spec).requirements().any(|each| each.as_sent() == sent)
                })
            };
            let is_reserved = |name: &str| self.before.is_reserved(name);
            let context =
                Context { is_reserved: &is_reserved, resolve: &resolve, was_sent: &was_sent, hides_validity: false };
            let requirements: Vec<Requirement> = desired.requirements().cloned().collect();
            let planned = plan(&requirements, entry, &context);
            missing.extend(planned.missing);
            hidden.extend(entry.is_mostly_hidden().then_some(name));
            let earlier = self.earlier.get(&resource.key()).copied();
            let removed = earlier
                .iter()
                .flat_map(|earlier| &earlier.spec)
                .flat_map(|old| check_removed_fields(old, spec, policy));
            left.extend(removed.map(|finding| format!("{} of {name}", finding.field)));
            let beside = changes_beside_attributes(earlier.filter(|_| !is_created), resource);
            if planned.changes.is_empty() && beside.is_empty() && !is_created {
                continue;
            }
            let after = entry.clone().changed(&planned.changes);
            let (action, mut fields) = if is_created {
                (Action::Create, differences(&Entry::default().with(Attribute::Name, &[name]), &after))
            } else {
                (Action::Update, differences(entry, &after))
            };
            fields.extend(beside);
            self.changes.push(EntryChange { action, kind: noun(resource.kind), name: name.clone(), fields });
            self.entries.insert(name.clone(), after);
        }
        self.note_for(
            &Vec::from_iter(missing),
            "These are referred to and do not exist, so resources will wait for them",
        );
        self.note_for(&hidden, "Kanidm shows these only to their manager, so they may have these values already");
        let unless = if self.policy.is_none() { ", unless it has omittedFields: Withdraw" } else { "" };
        self.note_for(&left, &format!("Removing these fields changes nothing in Kanidm{unless}"));
    }

    /// The name of each renamed entry, by the old name that other specs may still have.
    fn new_names(&self, claimed: &[Claimed<'_>]) -> HashMap<String, String> {
        let renamed = claimed.iter().filter(|each| !each.is_created || !self.is_live()).map(|each| each.resource);
        let pairs = renamed.filter_map(|resource| Some((resource.renamed_from()?, resource.target.entry.clone())));
        pairs.filter(|(former, _)| !self.entries.contains_key(former)).collect()
    }

    /// Which groups Kanidm holds on to depends on the order of the changes, which no plan can know.
    fn note_cycles(&mut self) {
        if self.changes.iter().any(|change| change.kind == noun(Kind::Group) && change.action != Action::Create) {
            let text = "Kanidm never takes a group in a cycle out of another, so the members of these may keep what they lose here";
            self.note_for(&Vec::from_iter(cyclic_groups(&self.entries)), text);
        }
    }

    /// Kanidm keeps the members of admin groups from lesser admins, and Kaniward is one.
    fn note_protected(&mut self) {
        let graph = Graph::new(&self.before.entries);
        let is_protected = |name: &str| {
            graph.access(name).is_some_and(|access| {
                !access.entry().is_built_in() && access.holders().any(|group| group.name() == HIGH_PRIVILEGE)
            })
        };
        let touched = self.changes.iter().filter(|change| matches!(change.action, Action::Update | Action::Delete));
        let protected: Vec<_> = touched.map(|change| change.name.clone()).filter(|name| is_protected(name)).collect();
        self.note_for(&protected, "These are in an admin group, so Kanidm may refuse the change");
    }
}

/// Kanidm removes every reference to an entry with it.
fn delete(entries: &mut Entries, deleted: &HashSet<&str>) {
    if deleted.is_empty() {
        return;
    }
    entries.retain(|name, _| !deleted.contains(name.as_str()));
    for entry in entries.values_mut() {
        for attribute in [Attribute::Member, Attribute::ManagedBy] {
            if entry.names(attribute).any(|name| deleted.contains(name)) {
                let kept: Vec<_> = entry.names(attribute).filter(|name| !deleted.contains(name)).collect();
                *entry = entry.clone().with(attribute, &kept);
            }
        }
        if entry.mappings().iter().any(|mapping| deleted.contains(mapping.group.as_str())) {
            let kept = entry.mappings().iter().filter(|mapping| !deleted.contains(mapping.group.as_str()));
            *entry = entry.clone().with_mappings(kept.cloned());
        }
    }
}
