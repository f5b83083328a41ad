//! Which entry is a resource's own, or what must happen for it to have one. No I/O.

use std::{collections::HashMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use kaniward_api::{
    annotations::REVIVE,
    finding::quote,
    identity::{NAME_TAKEN, Target, record::Record},
    tenancy::{self, Access},
};
use kaniward_certs::digest;
use kaniward_client::kanidm::Entry;

use super::{describe::Description, entry::AWAITING_ENTRIES};
use crate::runtime::conditions::Blocker;

/// The description of a new entry whose UUID we cannot choose. It shows whose that is after a crash.
pub fn birthmark(uid: &str) -> String {
    format!("Created by Kaniward for resource {uid}")
}

/// A UUID to follow one that Kanidm remembers, and so would refuse.
pub fn successor(uuid: &str) -> String {
    let bytes = u128::from_str_radix(&digest([uuid])[..32], 16).unwrap_or_default().to_be_bytes();
    uuid::Builder::from_random_bytes(bytes).into_uuid().to_string()
}

/// All that the decision depends on.
pub struct Facts<'a> {
    pub target: &'a Target,
    pub description: &'a Description,
    pub uid: &'a str,
    pub created_at: Timestamp,
    pub access: Access,
    /// Whether Kaniop managed the entry for this resource.
    pub is_inherited: bool,
    /// The resource's record, if it is genuine.
    pub record: Option<&'a Record>,
    /// The record of an earlier resource of this kind, namespace and name, and when that went.
    pub departed: Option<(&'a Record, Timestamp)>,
    /// The live entry with this name or UUID.
    pub live: &'a dyn Fn(&str) -> Option<Arc<Entry>>,
    /// The recycle bin, by UUID. It matters only if no live entry does.
    pub bin: &'a HashMap<String, String>,
    /// Other resources that had this name, and have been deleted.
    pub former: &'a [Former],
    pub revive: Option<bool>,
    pub window: SignedDuration,
    pub now: Timestamp,
    /// Whether the server has only just become the writer, and may not have all that the last one wrote.
    pub is_new_writer: bool,
}

impl Facts<'_> {
    fn declines(&self) -> bool {
        self.revive == Some(false)
    }

    fn records(&self) -> impl Iterator<Item = &Record> {
        self.departed.map(|(record, _)| record).into_iter().chain(self.record)
    }

    /// Whether an entry, live or deleted, is known to be this resource's.
    pub fn has_title(&self) -> bool {
        let is_binned = |record: &Record| record.uuid.as_ref().is_some_and(|uuid| self.bin.contains_key(uuid));
        let is_free = (self.live)(&self.target.entry).is_none();
        self.records()
            .any(|record| recorded(record, self.target, self.live).is_some() || (is_free && is_binned(record)))
    }
}

/// A deleted resource whose entry had the name.
#[derive(Clone)]
pub struct Former {
    pub uuid: String,
    pub at: Timestamp,
    /// Whether it was in the same namespace.
    pub is_neighbour: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// The record names a live entry.
    Keep,
    /// Store this record first.
    Record(Record),
    /// Make the entry that the record announces.
    Create,
    /// Take this one out of the recycle bin.
    Revive(String),
    Wait(Blocker),
}

/// The live entry that a record stands for.
pub fn recorded(record: &Record, target: &Target, live: &dyn Fn(&str) -> Option<Arc<Entry>>) -> Option<Arc<Entry>> {
    match &record.uuid {
        Some(uuid) => live(uuid),
        None => live(&target.entry).filter(|entry| entry.has("description", &birthmark(&record.uid))),
    }
}

pub fn decide(facts: &Facts<'_>) -> Step {
    let Facts { target, live, .. } = facts;
    if let Some(blocker) = reservation(facts) {
        return Step::Wait(blocker);
    }
    let own = facts.records().find_map(|record| Some((record.clone(), recorded(record, target, live)?)));
    let (record, entry) = match (own, live(&target.entry)) {
        (Some(own), _) => own,
        (None, Some(entry)) => match adopt(facts, &entry) {
            Ok(record) => (record, entry),
            Err(blocker) => return Step::Wait(blocker),
        },
        (None, None) => return revive(facts).unwrap_or_else(|| create(facts)),
    };
    if entry.is_built_in() && facts.access != Access::All {
        return Step::Wait(Blocker::new("EntryBuiltIn", tenancy::built_in("spec.kanidmName", target).to_string()));
    }
    if !facts.description.classes.iter().all(|class| entry.has("class", class)) {
        let message = format!("{} is another kind of entry in Kanidm. Choose another name", quote(&target.entry));
        return Step::Wait(Blocker::new(NAME_TAKEN, message));
    }
    let record =
        Record { uuid: Some(entry.uuid().to_owned()), uid: facts.uid.to_owned(), declined: facts.declines(), ..record };
    if facts.record == Some(&record) { Step::Keep } else { Step::Record(record) }
}

/// Why a name that no other resource has now is still not free.
fn reservation(facts: &Facts<'_>) -> Option<Blocker> {
    if facts.has_title() {
        return None;
    }
    let name = quote(&facts.target.entry);
    let may_return =
        |former: &Former| facts.created_at <= former.at && facts.now.duration_since(former.at) <= facts.window;
    if facts.former.iter().any(may_return) {
        let message = format!("The resource that had the name {name} was just deleted, and may be created again");
        return Some(Blocker::new(NAME_TAKEN, message));
    }
    // Groups go by name, so whoever takes it inherits the memberships.
    let is_neighbours = |uuid: &String| facts.former.iter().any(|former| former.uuid == *uuid && former.is_neighbour);
    let mut namesakes = facts.bin.iter().filter(|(_, name)| **name == facts.target.entry).peekable();
    let is_foreign = namesakes.peek().is_some() && !namesakes.any(|(uuid, _)| is_neighbours(uuid));
    let message =
        format!("{name} is in Kanidm's recycle bin, and was not this namespace's. It is free after seven days");
    (is_foreign && facts.access != Access::All && facts.record.is_none()).then(|| Blocker::new(NAME_TAKEN, message))
}

fn adopt(facts: &Facts<'_>, entry: &Entry) -> Result<Record, Blocker> {
    // Nobody chooses a uid, so this holds even if the record was lost.
    let created = entry.uuid() == facts.uid || entry.has("description", &birthmark(facts.uid));
    let created = created || facts.is_inherited;
    if created || facts.access == Access::All || entry.is_built_in() {
        return Ok(Record { created, ..Record::default() });
    }
    let name = quote(entry.name());
    let remedy = tenancy::how_to_adopt(facts.target);
    Err(Blocker::new("EntryExists", format!("{name} exists in Kanidm, and was not made for this resource. {remedy}")))
}

fn revive(facts: &Facts<'_>) -> Option<Step> {
    let (record, uuid) = facts
        .records()
        .find_map(|record| Some((record, record.uuid.as_ref().filter(|uuid| facts.bin.contains_key(*uuid))?)))?;
    // Judged by when the resource came, so that an outage of ours does not use the time up.
    let is_recent = facts.departed.is_some_and(|(_, at)| facts.created_at.duration_since(at) <= facts.window);
    let was_deleted_in_kanidm = record.uid == facts.uid;
    let message = format!(
        "{} was deleted earlier and is in Kanidm's recycle bin. Annotate with {REVIVE}: \"true\" to take it back with \
         its credentials, or \"false\" to make a new one",
        quote(&facts.target.entry)
    );
    let is_accident = is_recent || was_deleted_in_kanidm;
    match facts.revive {
        Some(false) if !(is_accident && record.declined) => None,
        None if !is_accident => Some(Step::Wait(Blocker::new("AwaitingRevive", message))),
        _ => Some(Step::Revive(uuid.clone())),
    }
}

fn create(facts: &Facts<'_>) -> Step {
    let uuid = facts.description.creatable.contains(&"uuid").then(|| {
        // The same UUID again, since two servers that each create the name then agree instead of both dropping it.
        let announced = facts.record.filter(|record| record.uid == facts.uid && record.created);
        let mut uuid = announced.and_then(|record| record.uuid.clone()).unwrap_or_else(|| facts.uid.to_owned());
        while facts.bin.contains_key(&uuid) {
            uuid = successor(&uuid);
        }
        uuid
    });
    let is_missing = |record: &Record| record.uuid.as_ref().is_some_and(|uuid| !facts.bin.contains_key(uuid));
    // Kanidm drops both entries if two servers create one name under different UUIDs.
    if uuid.is_none() && facts.is_new_writer && facts.record.is_some_and(is_missing) {
        return Step::Wait(Blocker::new(
            AWAITING_ENTRIES,
            "Waiting for its entry to reach the server that now takes writes",
        ));
    }
    let record =
        Record { uuid, created: true, uid: facts.uid.to_owned(), declined: facts.declines(), ..Record::default() };
    if facts.record == Some(&record) { Step::Create } else { Step::Record(record) }
}
