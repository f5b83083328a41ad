//! A resource together with its entry, which is what the steps of a pass work on.

use std::sync::Arc;

use kaniward_api::{
    annotations::{self, RECORD},
    identity::{Kind, record::Record},
};
use kaniward_client::kanidm::attribute_name;
use kaniward_directory::{Attribute, Desired, Entry};
use serde_json::json;

use super::{
    cache::{Directory, Precedence},
    pass::Pass,
    record::RecordKey,
};
use crate::runtime::{conditions::Blocker, failure::Failure, finalizers};

/// How many missing entries a pass looks for. A group may wait for thousands. Those that resources make are announced,
/// and the resync finds any other.
const MAX_LOOKED_UP: usize = 25;

pub struct Managed<'a> {
    pub pass: &'a mut Pass,
    pub directory: &'a Directory,
    pub key: RecordKey,
    pub desired: Desired,
    /// The entry as it was last read. It is empty until the resource has claimed one.
    pub entry: Arc<Entry>,
    /// Bulk work gives way while it is held.
    pub precedence: Option<Precedence>,
}

impl Managed<'_> {
    /// Reads the entry again, and looks for those that the spec refers to and that were missing.
    pub async fn refresh(&mut self) -> Result<(), Failure> {
        let directory = self.directory;
        let is_missing = |id: &&str| directory.get(id).is_none();
        let own = self.key.possible_ids(&self.pass.identity);
        let references = self.desired.references().into_iter().map(String::as_str);
        let missing: Vec<_> = references.filter(is_missing).take(MAX_LOOKED_UP).map(str::to_owned).collect();
        let may_be_more = missing.len() == MAX_LOOKED_UP;
        directory.refresh([&own[..], &missing].concat()).await?;
        // A member that the copy lacks would be removed, even if the spec lists it.
        if may_be_more {
            let entries: Vec<_> = own.iter().filter_map(|id| directory.get(id)).collect();
            let members = entries.iter().flat_map(|entry| entry.names(Attribute::Member));
            let unknown: Vec<_> = members.filter(is_missing).map(str::to_owned).collect();
            // A few at a time, so that the reads of other passes get their turn in between.
            for names in unknown.chunks(MAX_LOOKED_UP) {
                directory.refresh(names.to_vec()).await?;
            }
        }
        if !self.entry.uuid().is_empty() {
            let gone = || Failure::Transient("the entry was deleted meanwhile".to_owned());
            self.entry = self.directory.get(self.entry.uuid()).ok_or_else(gone)?;
        }
        self.check_visibility()
    }

    /// Fails while the cache lacks what only a service account's manager sees of it.
    pub fn check_visibility(&self) -> Result<(), Failure> {
        if self.pass.identity.kind == Kind::ServiceAccount { self.directory.check_managers_view() } else { Ok(()) }
    }

    /// The resource's record, if it is genuine.
    pub fn record(&self) -> Option<Record> {
        self.key.record_of(&self.pass.identity)
    }

    /// Stores a record. The finalizer goes on in the same write, and so before anything is made in Kanidm.
    pub async fn write_record(&mut self, record: &Record) -> Result<(), Failure> {
        let identity = &self.pass.identity;
        let finalizer = identity.kind.finalizer();
        let stored = annotations::get(&identity.metadata, RECORD).and_then(|text| self.key.verify(identity, text));
        if finalizers::has(&identity.metadata, finalizer) && stored.as_ref() == Some(record) {
            return Ok(());
        }
        let mut patch = finalizers::adding(&identity.metadata, finalizer);
        patch["metadata"]["annotations"] = json!({RECORD: self.key.sign(identity, record)});
        self.pass.patch(patch).await
    }

    /// Changes the record, and stores it if that made a difference.
    pub async fn edit_record(&mut self, edit: impl FnOnce(&mut Record)) -> Result<(), Failure> {
        let Some(mut record) = self.record() else {
            return Ok(());
        };
        edit(&mut record);
        self.write_record(&record).await
    }

    /// Whether the field with this path, which the spec does not have, must be taken back.
    pub fn withdraws(&self, field: &str) -> bool {
        self.pass.controller.index.policy(&self.directory.kanidm).withdraws()
            && self.record().is_some_and(|record| record.applied.fields.contains(field))
    }

    /// Whether this is the value that was last sent for an attribute.
    pub fn was_sent(&self, attribute: Attribute, value: &str) -> bool {
        self.record().is_some_and(|record| {
            let fingerprint = self.key.fingerprint(&self.pass.identity, &record, value);
            record.sent.get(attribute_name(attribute)) == Some(&fingerprint)
        })
    }

    /// Notes in the record the fingerprints of values that Kanidm has taken and may not give back.
    pub async fn note_sent(&mut self, values: &[(Attribute, impl AsRef<str>)]) -> Result<(), Failure> {
        let Some(mut record) = values.first().and_then(|_| self.record()) else {
            return Ok(());
        };
        for (attribute, value) in values {
            let fingerprint = self.key.fingerprint(&self.pass.identity, &record, value.as_ref());
            record.sent.insert(attribute_name(*attribute).to_owned(), fingerprint);
        }
        self.write_record(&record).await
    }
}

/// The refusal for a write that cannot be read back. Without it, that write would be repeated in every pass.
pub fn not_read_back() -> Failure {
    Blocker::new("NotReadBack", "Kanidm accepted the change, and does not show it").into()
}
