//! One Kanidm's directory as passes use it, and the lookups in its copy, which make no request.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use kaniward_api::identity::{KanidmKey, record::Record, reserved};
use kaniward_directory::{Class, Entry, NewEntry};
use kaniward_index::{Identity, Index, Lane};
use tokio::time::Instant;

use super::{
    batch::Batch,
    manager,
    pace::Pace,
    reads::Reads,
    search::RecycleBin,
    snapshot::Snapshot,
    turns::{Precedence, Turns},
    writes::NotCreated,
};
use crate::{
    connection::{Connection, Session},
    identity::{
        owners::Listing,
        record::{RecordKey, recorded_entry},
        triggers::Triggers,
    },
    runtime::{conditions::Blocker, failure::Failure, locked},
};

/// How many credentials are compared with Kanidm in each resync. No search shows them, so each costs a request.
const VERIFICATIONS_PER_RESYNC: usize = 5;
/// Two of Kanidm's default intervals between pulls.
const REPLICATION_TIME: Duration = Duration::from_secs(30);

pub struct Directory {
    pub kanidm: KanidmKey,
    pub connection: Connection,
    connected_at: Instant,
    pub(super) index: Index,
    pub(super) triggers: Arc<Triggers>,
    pub(super) state: Arc<Mutex<State>>,
    pub(super) reads: Reads,
    pub(super) creates: Batch<NewEntry, Result<(), NotCreated>>,
    pub(super) pace: Mutex<Pace>,
    pub(super) listings: Batch<Listing, Result<(), Failure>>,
    pub(super) turns: Turns,
    /// The setting of that name, which also bounds the copy.
    pub(super) max_identities: usize,
}

#[derive(Default)]
pub(super) struct State {
    pub snapshot: Snapshot,
    /// It is absent until the first full read.
    pub key: Option<RecordKey>,
    /// Whether there has been a full read since the last resync.
    pub is_current: bool,
    /// Whether the last one has failed, or a whole resync has gone by without one.
    pub is_outdated: bool,
    /// How many full reads there have been.
    pub full_reads: u64,
    /// It is read only when a pass needs it.
    pub recycle_bin: Option<Arc<RecycleBin>>,
    /// Why the copy lacks what only `idm_admin` sees, until a full read has that again.
    pub managers_view_error: Option<String>,
    /// How many reads of single entries have lacked it.
    pub failed_views: u64,
    /// How many entries have a credential to compare with Kanidm's.
    pub verifiable: usize,
    /// How many have been compared since the last resync.
    verified: usize,
}

pub(super) fn cancelled() -> Failure {
    Failure::Transient("the request was cancelled".to_owned())
}

impl Directory {
    pub fn new(
        kanidm: KanidmKey,
        connection: Connection,
        index: Index,
        triggers: Arc<Triggers>,
        max_identities: usize,
    ) -> Self {
        Self {
            kanidm,
            connection,
            connected_at: Instant::now(),
            index,
            triggers,
            state: Arc::default(),
            reads: Reads::default(),
            creates: Batch::default(),
            pace: Mutex::new(Pace::new(Instant::now())),
            listings: Batch::default(),
            turns: Turns::default(),
            max_identities,
        }
    }

    /// The entry with this name or UUID, as it was last read.
    pub fn get(&self, id: &str) -> Option<Arc<Entry>> {
        locked(&self.state).snapshot.get(id).cloned()
    }

    /// The name of the entry with this name or UUID.
    pub fn name_of(&self, id: &str) -> Option<String> {
        self.get(id).map(|entry| entry.name().to_owned())
    }

    /// Whether Kaniward depends on the entry with this name. On an external server, the user has named our account.
    pub fn is_reserved(&self, name: &str) -> bool {
        reserved::is_reserved(name, &self.kanidm.name) || name == self.connection.account
    }

    /// The live entry that a resource has a genuine record for.
    pub fn entry_of(&self, identity: &Identity, key: &RecordKey) -> Option<Arc<Entry>> {
        recorded_entry(&key.record_of(identity)?, &identity.target.entry, &|id| self.get(id))
    }

    /// The record that the list of owners has for a resource and the entry with its name.
    pub fn listed_record(&self, identity: &Identity, key: &RecordKey) -> Option<Record> {
        let snapshot = &locked(&self.state).snapshot;
        let uuid = snapshot.get(&identity.target.entry)?.uuid();
        key.recover(identity, uuid, snapshot.owners.signature(uuid)?)
    }

    /// Whether the copy has every entry, as of the last resync or the one before.
    pub fn is_whole(&self) -> bool {
        let state = locked(&self.state);
        state.key.is_some() && !state.is_outdated
    }

    /// Has bulk work give way to a pass in this lane, for as long as the result is held.
    pub fn precedence(&self, lane: Lane) -> Option<Precedence> {
        (!lane.is_bulk()).then(|| self.turns.precedence())
    }

    /// Whether entries are being created in bulk.
    pub fn is_importing(&self) -> bool {
        locked(&self.pace).is_importing(Instant::now())
    }

    /// Whether the connection is so new that what was written to another server may not have been replicated here.
    pub fn is_newly_connected(&self) -> bool {
        self.connected_at.elapsed() < REPLICATION_TIME
    }

    /// The session that can see and set a service account's validity and credentials.
    pub fn manager_of(&self, account: &Entry) -> Result<&Session, Blocker> {
        let Connection { account: name, operator, idm_admin, .. } = &self.connection;
        manager::choose(account, (name, operator), idm_admin.as_ref(), &|id| self.get(id))
    }

    /// Whether the copy of an entry lacks its validity, whatever Kanidm holds.
    pub fn hides_validity(&self, entry: &Entry) -> bool {
        entry.is(Class::ServiceAccount) && self.manager_of(entry).is_err()
    }

    /// Checks that the copy has what `idm_admin` sees. Without that, a password would seem missing and be replaced.
    pub fn check_managers_view(&self) -> Result<(), Failure> {
        match &locked(&self.state).managers_view_error {
            Some(why) => Err(Failure::Transient(format!("Cannot read service accounts as idm_admin: {why}"))),
            None => Ok(()),
        }
    }

    /// Whether a credential that was last verified this many resyncs ago may be verified now, which then counts.
    ///
    /// It must have waited for as many resyncs as all credentials together need, so that each gets its turn.
    pub fn may_verify(&self, resyncs_ago: usize) -> bool {
        let mut state = locked(&self.state);
        let round = state.verifiable.div_ceil(VERIFICATIONS_PER_RESYNC).max(1);
        let may = state.verified < VERIFICATIONS_PER_RESYNC && resyncs_ago >= round;
        state.verified += usize::from(may);
        may
    }

    /// How many entries have a credential, and how many resyncs have read the directory.
    pub fn credentials_and_resyncs(&self) -> (usize, u64) {
        let state = locked(&self.state);
        (state.verifiable, state.full_reads)
    }

    /// Makes the next [`Self::load`] read everything again.
    pub fn expire(&self) {
        let mut state = locked(&self.state);
        state.is_outdated = !state.is_current;
        state.is_current = false;
        state.verified = 0;
    }
}
