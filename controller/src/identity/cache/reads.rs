//! Keeping the copy of one Kanidm's directory up to date.
//!
//! A full read takes seconds in a large directory, so the reads of single entries go on beside it.

use std::{collections::BTreeSet, sync::Arc};

use kaniward_api::identity::reserved::RECORD_KEY;
use kaniward_client::kanidm::parts::Sample;
use kaniward_directory::{Attribute, Class, Entry};
use kaniward_index::{Lane, weight_with};

use super::{
    batch::Batch,
    directory::{Directory, cancelled},
    full_search::FullSearch,
    pause::Pause,
    search::{self, Found, RecycleBin, Scope},
    snapshot::Delta,
};
use crate::{
    identity::{record::RecordKey, triggers::Trigger},
    runtime::{Error, failure::Failure, locked},
};

/// Reads of each sort go one batch at a time, so that an older result never replaces a newer one.
#[derive(Default)]
pub struct Reads {
    full: Batch<(), Result<(), Failure>>,
    full_pause: Pause,
    partial: Batch<Part, Result<(), Failure>>,
    partial_pause: Pause,
}

enum Part {
    /// Those with these names or UUIDs.
    Entries(Vec<String>),
    RecycleBin,
}

impl Directory {
    /// Makes sure that the copy is no older than the last resync, and returns the key that signs records.
    pub async fn load(&self) -> Result<RecordKey, Failure> {
        let run = async |callers: Vec<()>| vec![self.read_all().await; callers.len()];
        if !locked(&self.state).is_current {
            let outcome = self.reads.full.submit((), run).await.unwrap_or_else(|| Err(cancelled()));
            locked(&self.state).is_outdated = outcome.is_err();
            outcome?;
        }
        locked(&self.state).key.clone().ok_or_else(cancelled)
    }

    /// The same for a pass. Only one that is to find drift waits for the read that a resync has begun.
    pub async fn load_for(&self, lane: Lane) -> Result<RecordKey, Failure> {
        let key = {
            let state = locked(&self.state);
            state.key.clone().filter(|_| !state.is_outdated && lane != Lane::Resync)
        };
        if let Some(key) = key { Ok(key) } else { self.load().await }
    }

    /// Reads the entries with these names or UUIDs again.
    pub async fn refresh(&self, ids: Vec<String>) -> Result<(), Failure> {
        self.submit(Part::Entries(ids)).await
    }

    pub async fn recycle_bin(&self) -> Result<Arc<RecycleBin>, Failure> {
        loop {
            if let Some(bin) = locked(&self.state).recycle_bin.clone() {
                return Ok(bin);
            }
            self.submit(Part::RecycleBin).await?;
        }
    }

    async fn submit(&self, part: Part) -> Result<(), Failure> {
        let run = async |parts: Vec<Part>| vec![self.reads.partial_pause.guard(self.read(&parts)).await; parts.len()];
        self.reads.partial.submit(part, run).await.unwrap_or_else(|| Err(cancelled()))
    }

    async fn read(&self, parts: &[Part]) -> Result<(), Error> {
        let asked = parts.iter().flat_map(|part| if let Part::Entries(ids) = part { &ids[..] } else { &[] });
        // The known UUID of each name is asked for too, so that an entry which was renamed does not pass for deleted.
        let with_uuid = |id: &String| [Some(id.clone()), self.get(id).map(|entry| entry.uuid().to_owned())];
        let ids = Vec::from_iter(asked.flat_map(with_uuid).flatten().collect::<BTreeSet<_>>());
        if !ids.is_empty() {
            self.read_ids(&ids).await?;
        }
        if parts.iter().any(|part| matches!(part, Part::RecycleBin)) && locked(&self.state).recycle_bin.is_none() {
            self.read_recycle_bin().await?;
        }
        Ok(())
    }

    async fn read_recycle_bin(&self) -> Result<(), Error> {
        let full_reads = locked(&self.state).full_reads;
        let bin = search::recycle_bin(&self.connection.operator).await?;
        let mut state = locked(&self.state);
        // A full read that has ended meanwhile may have lost an entry which this copy does not have yet.
        state.recycle_bin = (state.full_reads == full_reads).then(|| Arc::new(bin));
        Ok(())
    }

    async fn read_ids(&self, ids: &[String]) -> Result<(), Error> {
        let (found, mut state) = loop {
            let full_reads = locked(&self.state).full_reads;
            let found = self.search(Scope::Ids(ids)).await?;
            let state = locked(&self.state);
            // A full read that has ended meanwhile may be the newer of the two.
            if state.full_reads == full_reads {
                break (found, state);
            }
        };
        state.failed_views += u64::from(found.managers_view_error.is_some());
        state.managers_view_error = found.managers_view_error.or(state.managers_view_error.take());
        let known: Vec<_> = ids.iter().filter_map(|id| Some(state.snapshot.get(id)?.uuid().to_owned())).collect();
        let delta = state.snapshot.update(ids, found.entries);
        // An entry that has gone is now in the recycle bin, so the copy of that is out of date.
        if known.iter().any(|uuid| state.snapshot.get(uuid).is_none()) {
            state.recycle_bin = None;
        }
        drop(state);
        self.fire_triggers(&delta);
        Ok(())
    }

    async fn read_all(&self) -> Result<(), Failure> {
        if locked(&self.state).is_current {
            return Ok(());
        }
        let key = self.reads.full_pause.guard(search::record_key(&self.connection.operator)).await?;
        let failed_views = {
            let mut state = locked(&self.state);
            state.snapshot.begin_full_search();
            state.failed_views
        };
        let search = FullSearch::new(&self.turns, self.max_identities, self.expected_entries());
        let found = self.reads.full_pause.guard(self.search(Scope::All(&search))).await?;
        if search.reading.is_divided() {
            // An entry that was renamed from one part into another must not pass for deleted.
            let missed = locked(&self.state).snapshot.missing_from(&found.entries);
            self.refresh(missed).await?;
        }
        let with_credential = found.entries.iter().filter(|entry| {
            entry.is(Class::ConfidentialClient) || search::is_users_service_account(entry, &self.kanidm.name)
        });
        let verifiable = with_credential.filter(|entry| entry.name() != RECORD_KEY).count();

        let mut state = locked(&self.state);
        // An account that was read meanwhile stays as it is, even if that was without what `idm_admin` sees.
        let kept_error = state.managers_view_error.clone().filter(|_| state.failed_views != failed_views);
        state.managers_view_error = found.managers_view_error.or(kept_error);
        state.verifiable = verifiable;
        let delta = state.snapshot.end_full_search(found.entries);
        let is_first = state.key.replace(key).is_none();
        state.is_current = true;
        state.full_reads += 1;
        state.recycle_bin = None;
        drop(state);
        // Before the first copy no pass can have missed an entry, so there is nobody to tell.
        if !is_first {
            self.fire_triggers(&delta);
        }
        Ok(())
    }

    /// What a full read is likely to find: what the last one did, or else what the resources ask for.
    fn expected_entries(&self) -> Vec<Sample> {
        if locked(&self.state).key.is_none() {
            return self
                .index
                .weights(&self.kanidm)
                .iter()
                .map(|(key, weight)| Sample::new(key.name(), *weight))
                .collect();
        }
        let sample = |entry: &Arc<Entry>| Sample::new(entry.name(), weight_with(entry.all(Attribute::Member).len()));
        locked(&self.state).snapshot.entries().map(sample).collect()
    }

    async fn search(&self, scope: Scope<'_>) -> Result<Found, Error> {
        let state = self.state.clone();
        let share = move |entry| locked(&state).snapshot.share(entry);
        search::entries(&self.connection, &self.kanidm.name, scope, share).await
    }

    fn fire_triggers(&self, delta: &Delta) {
        let entries = delta.ids.iter().map(|id| Trigger::Entry(&self.kanidm, id));
        let policy = delta.policy_changed.then_some(Trigger::Policy(&self.kanidm));
        self.triggers.fire(entries.chain(policy), Lane::FollowUp);
    }
}
