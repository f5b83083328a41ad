//! One Kanidm's directory as passes use it: lookups in the copy, and the reads and writes that go to Kanidm.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use kaniward_api::identity::{
    KanidmKey,
    record::Record,
    reserved::{self, RECORD_KEY},
};
use kaniward_client::kanidm::{
    Command,
    entries::{self, CREATES_PER_REQUEST, IDS_PER_SEARCH},
    groups,
};
use kaniward_directory::{Attribute, Class, Entry, NewEntry};
use kaniward_index::Identity;
use tokio::{sync::Semaphore, time::Instant};

use super::{
    batch::Batch,
    manager,
    search::{self, RecycleBin, Scope},
    snapshot::{Delta, Snapshot},
};
use crate::{
    connection::{Connection, Session},
    identity::{
        owners::Listing,
        record::{RecordKey, recorded_entry},
        triggers::{Trigger, Triggers},
    },
    runtime::{Error, conditions::Blocker, failure::Failure, locked},
};

/// Kanidm writes one at a time, and a long queue there would run into our timeout.
const CONCURRENT_WRITES: usize = 4;
/// Beyond this many ids, one search for everything is cheaper.
const MAX_IDS: usize = 20 * IDS_PER_SEARCH;
/// How long a failed read is the answer to every other, so that a dead server cannot tie up every pass.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);
/// How many credentials are compared with Kanidm in each resync. No search shows them, so each costs a request.
const VERIFICATIONS_PER_RESYNC: usize = 5;
/// Two of Kanidm's default intervals between pulls.
const REPLICATION_TIME: Duration = Duration::from_secs(30);

pub struct Directory {
    pub kanidm: KanidmKey,
    pub connection: Connection,
    connected_at: Instant,
    triggers: Arc<Triggers>,
    state: Mutex<State>,
    /// Reads go one batch at a time, so that an older result never replaces a newer one.
    reads: Batch<Read, Result<(), Failure>>,
    creates: Batch<NewEntry, Result<(), NotCreated>>,
    listings: Batch<Listing, Result<(), Failure>>,
    writes: Semaphore,
}

#[derive(Default)]
struct State {
    snapshot: Snapshot,
    /// It is absent until the first full read.
    key: Option<RecordKey>,
    /// Whether there has been a full read since the last resync.
    is_current: bool,
    /// It is read only when a pass needs it.
    recycle_bin: Option<Arc<RecycleBin>>,
    last_failure: Option<(Instant, Failure)>,
    /// Why the copy lacks what only `idm_admin` sees, until a full read has that again.
    managers_view_error: Option<String>,
    /// How many entries have a credential to compare with Kanidm's.
    verifiable: usize,
    /// How many have been compared since the last resync.
    verified: usize,
}

enum Read {
    /// These names or UUIDs, or everything if that is due.
    Entries(Vec<String>),
    RecycleBin,
}

/// Why an entry was not created.
#[derive(Clone)]
pub struct NotCreated {
    pub failure: Failure,
    /// Whether the cause is that Kanidm remembers its UUID.
    pub is_uuid_taken: bool,
}

impl From<Error> for NotCreated {
    fn from(error: Error) -> Self {
        Self { is_uuid_taken: matches!(&error, Error::Kanidm(error) if error.is_uuid_taken()), failure: error.into() }
    }
}

fn cancelled() -> Failure {
    Failure::Transient("the request was cancelled".to_owned())
}

/// Lookups, which make no request.
impl Directory {
    pub fn new(kanidm: KanidmKey, connection: Connection, triggers: Arc<Triggers>) -> Self {
        Self {
            kanidm,
            connection,
            connected_at: Instant::now(),
            triggers,
            state: Mutex::default(),
            reads: Batch::default(),
            creates: Batch::default(),
            listings: Batch::default(),
            writes: Semaphore::new(CONCURRENT_WRITES),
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

    /// Makes the next pass read everything again.
    pub fn expire(&self) {
        let mut state = locked(&self.state);
        state.is_current = false;
        state.verified = 0;
    }
}

/// Reads.
impl Directory {
    /// Makes sure that the copy is no older than the last resync, and returns the key that signs records.
    pub async fn load(&self) -> Result<RecordKey, Failure> {
        if !locked(&self.state).is_current {
            self.refresh(vec![]).await?;
        }
        locked(&self.state).key.clone().ok_or_else(cancelled)
    }

    /// Reads the entries with these names or UUIDs again.
    pub async fn refresh(&self, ids: Vec<String>) -> Result<(), Failure> {
        self.submit(Read::Entries(ids)).await
    }

    pub async fn recycle_bin(&self) -> Result<Arc<RecycleBin>, Failure> {
        loop {
            if let Some(bin) = locked(&self.state).recycle_bin.clone() {
                return Ok(bin);
            }
            self.submit(Read::RecycleBin).await?;
        }
    }

    async fn submit(&self, read: Read) -> Result<(), Failure> {
        let run = async |reads: Vec<Read>| vec![self.read_unless_paused(&reads).await; reads.len()];
        self.reads.submit(read, run).await.unwrap_or_else(|| Err(cancelled()))
    }

    async fn read_unless_paused(&self, reads: &[Read]) -> Result<(), Failure> {
        let last_failure = locked(&self.state).last_failure.clone();
        if let Some((_, failure)) = last_failure.filter(|(at, _)| at.elapsed() < PAUSE_AFTER_FAILURE) {
            return Err(failure);
        }
        // Even a refusal counts as transient, since no resource can be judged without the copy.
        let outcome =
            self.read(reads).await.map_err(|error| Failure::Transient(format!("Cannot read from Kanidm: {error}")));
        locked(&self.state).last_failure = outcome.clone().err().map(|failure| (Instant::now(), failure));
        outcome
    }

    async fn read(&self, reads: &[Read]) -> Result<(), Error> {
        let asked = reads.iter().flat_map(|read| if let Read::Entries(ids) = read { &ids[..] } else { &[] });
        // The known UUID of each name is asked for too, so that an entry which was renamed does not pass for deleted.
        let with_uuid = |id: &String| [Some(id.clone()), self.get(id).map(|entry| entry.uuid().to_owned())];
        let ids = Vec::from_iter(asked.flat_map(with_uuid).flatten().collect::<BTreeSet<_>>());
        if ids.len() > MAX_IDS || !locked(&self.state).is_current {
            self.read_all().await?;
        } else if !ids.is_empty() {
            self.read_ids(&ids).await?;
        }
        if reads.iter().any(|read| matches!(read, Read::RecycleBin)) && locked(&self.state).recycle_bin.is_none() {
            let bin = search::recycle_bin(&self.connection.operator).await?;
            locked(&self.state).recycle_bin = Some(Arc::new(bin));
        }
        Ok(())
    }

    async fn read_ids(&self, ids: &[String]) -> Result<(), Error> {
        let found = search::entries(&self.connection, &self.kanidm.name, Scope::Ids(ids)).await?;
        let mut state = locked(&self.state);
        state.managers_view_error = found.managers_view_error.or(state.managers_view_error.take());
        let known: Vec<_> = ids.iter().filter_map(|id| Some(state.snapshot.get(id)?.uuid().to_owned())).collect();
        let delta = state.snapshot.update(ids, found.entries);
        // An entry that has gone is now in the recycle bin, so the copy of that is out of date.
        if known.iter().any(|uuid| state.snapshot.get(uuid).is_none()) {
            state.recycle_bin = None;
        }
        drop(state);
        self.fire_triggers(delta);
        Ok(())
    }

    async fn read_all(&self) -> Result<(), Error> {
        let key = search::record_key(&self.connection.operator).await?;
        let found = search::entries(&self.connection, &self.kanidm.name, Scope::All).await?;
        let has_credential = |entry: &&Entry| {
            entry.is(Class::ConfidentialClient) || search::is_users_service_account(entry, &self.kanidm.name)
        };

        let mut state = locked(&self.state);
        state.managers_view_error = found.managers_view_error;
        state.verifiable =
            found.entries.iter().filter(has_credential).filter(|entry| entry.name() != RECORD_KEY).count();
        let known: Vec<_> = state.snapshot.entries().map(|entry| entry.uuid().to_owned()).collect();
        let delta = state.snapshot.update(&known, found.entries);
        state.key = Some(key);
        state.is_current = true;
        state.recycle_bin = None;
        drop(state);
        // Before the first copy no pass can have looked at an entry, so there is nobody to tell.
        if !known.is_empty() {
            self.fire_triggers(delta);
        }
        Ok(())
    }

    fn fire_triggers(&self, delta: Delta) {
        let entries = delta.ids.into_iter().map(|id| Trigger::Entry(self.kanidm.clone(), id));
        let policy = delta.policy_changed.then(|| Trigger::Policy(self.kanidm.clone()));
        self.triggers.fire(entries.chain(policy));
    }
}

/// Writes. None of them updates the copy, so a [`Directory::refresh`] must follow.
impl Directory {
    /// Changes an entry, waiting while too many other changes are under way.
    pub async fn execute(&self, session: &Session, command: Command<()>) -> Result<(), Error> {
        let _permit = self.writes.acquire().await;
        session.execute(command).await
    }

    /// Creates an entry, in one request with any others that are waiting.
    pub async fn create(&self, entry: NewEntry) -> Result<(), NotCreated> {
        let run = async |entries: Vec<NewEntry>| self.create_all(&entries).await;
        let outcome = self.creates.submit(entry, run).await;
        outcome.unwrap_or_else(|| Err(NotCreated { failure: cancelled(), is_uuid_taken: false }))
    }

    /// Puts the signature of an entry's owner on the list, or takes the entry off it. This one does update the copy.
    pub async fn list_owner(&self, uuid: &str, signature: Option<String>) -> Result<(), Failure> {
        if locked(&self.state).snapshot.owners.signature(uuid) == signature.as_deref() {
            return Ok(());
        }
        let run = async |changes: Vec<Listing>| vec![self.write_owners(&changes).await; changes.len()];
        self.listings.submit((uuid.to_owned(), signature), run).await.unwrap_or_else(|| Err(cancelled()))
    }

    async fn write_owners(&self, changes: &[Listing]) -> Result<(), Failure> {
        let pages = {
            let snapshot = &locked(&self.state).snapshot;
            snapshot.owners.pages_after(changes, || snapshot.entries().map(|entry| entry.uuid().to_owned()).collect())
        };
        let mut outcome = Ok(());
        for page in &pages {
            let command = if page.is_new {
                let attributes =
                    [(Attribute::Name, vec![page.name.clone()]), (Attribute::Description, vec![page.text.clone()])];
                entries::create(&[NewEntry { classes: &[Class::Object, Class::Group], attributes: attributes.into() }])
            } else {
                groups::set_description(&page.name, &page.text)
            };
            outcome = outcome.and(self.connection.operator.execute(command).await);
        }
        self.refresh(pages.into_iter().map(|page| page.name).collect()).await?;
        Ok(outcome?)
    }

    /// One bad entry fails a whole request, so a refused request is halved until that entry stands alone.
    async fn create_all(&self, entries: &[NewEntry]) -> Vec<Result<(), NotCreated>> {
        let mut outcomes = vec![];
        let mut parts: Vec<_> = entries.chunks(CREATES_PER_REQUEST).rev().collect();
        while let Some(part) = parts.pop() {
            match self.connection.operator.execute(entries::create(part)).await.map_err(NotCreated::from) {
                Err(NotCreated { failure: Failure::Blocked(_), .. }) if part.len() > 1 => {
                    parts.extend(part.chunks(part.len().div_ceil(2)).rev());
                }
                outcome => outcomes.extend(vec![outcome; part.len()]),
            }
        }
        outcomes
    }
}
