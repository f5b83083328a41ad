//! One Kanidm's directory, as all of its identities share it.

mod batch;
mod reading;
mod snapshot;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use kaniward_api::identity::{KanidmKey, bare_name};
use kaniward_client::{Method, kanidm::Entry};
use serde_json::{Value, json};
use tokio::{sync::Semaphore, time::Instant};

use super::{seal::Seal, wakes::Wakes};
use crate::{
    connection::Connection,
    connection::Session,
    runtime::{conditions::Blocker, failure::Failure, locked},
};
use batch::Batch;
use reading::Ask;
use snapshot::Snapshot;

const IDM_ADMIN: &str = "idm_admin";
/// Kanidm writes one at a time, and a long queue there would run into our timeout.
const WRITERS: usize = 4;
/// Well inside Kanidm's 256 KiB for a request.
const CREATES_PER_REQUEST: usize = 100;
/// How many credentials are compared with Kanidm in each resync. No search shows them, so each costs a request.
const AUDITS: usize = 5;

/// Two of Kanidm's default intervals between pulls.
const REPLICATION_TIME: Duration = Duration::from_secs(30);

/// A change that one route makes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub method: Method,
    pub path: String,
    pub body: Option<Value>,
}

#[derive(Default)]
struct State {
    snapshot: Snapshot,
    /// Absent until the first full read.
    seal: Option<Seal>,
    is_current: bool,
    /// The name of each entry in the recycle bin, by UUID. It is read only when needed.
    bin: Option<Arc<HashMap<String, String>>>,
    failure: Option<(Instant, Failure)>,
    /// Why the copy lacks what only `idm_admin` sees, until a full read has that again.
    lost_view: Option<String>,
    audits_done: usize,
    /// How many entries have a credential to compare.
    auditable: usize,
}

pub struct Directory {
    pub kanidm: KanidmKey,
    pub connection: Connection,
    wakes: Arc<Wakes>,
    state: Mutex<State>,
    /// One at a time, so that an older result never replaces a newer one.
    reads: Batch<Ask, Result<(), Failure>>,
    creates: Batch<Value, Result<(), Failure>>,
    writers: Semaphore,
    since: Instant,
}

fn cancelled<T>() -> Result<T, Failure> {
    Err(Failure::Transient("the request was cancelled".to_owned()))
}

impl Directory {
    pub fn new(kanidm: KanidmKey, connection: Connection, wakes: Arc<Wakes>) -> Self {
        let reads = Batch::default();
        let creates = Batch::default();
        let writers = Semaphore::new(WRITERS);
        Self { kanidm, connection, wakes, state: Mutex::default(), reads, creates, writers, since: Instant::now() }
    }

    /// Whether what an earlier writer took may still be on its way here.
    pub fn is_new(&self) -> bool {
        self.since.elapsed() < REPLICATION_TIME
    }

    /// Makes the next visit read everything again.
    pub fn expire(&self) {
        let mut state = locked(&self.state);
        state.is_current = false;
        state.audits_done = 0;
    }

    async fn ask(&self, ask: Ask) -> Result<(), Failure> {
        let run = async |asks: Vec<Ask>| vec![self.answer(&asks).await; asks.len()];
        self.reads.submit(ask, run).await.unwrap_or_else(cancelled)
    }

    /// Makes sure that the copy is no older than the last resync.
    pub async fn open(&self) -> Result<Seal, Failure> {
        if !locked(&self.state).is_current {
            self.ask(Ask::Entries(vec![])).await?;
        }
        locked(&self.state).seal.clone().map_or_else(cancelled, Ok)
    }

    /// Reads these names or UUIDs again.
    pub async fn refresh(&self, ids: Vec<String>) -> Result<(), Failure> {
        self.ask(Ask::Entries(ids)).await
    }

    /// The entry with this name or UUID, as it was last read.
    pub fn get(&self, id: &str) -> Option<Arc<Entry>> {
        locked(&self.state).snapshot.get(id).cloned()
    }

    pub async fn bin(&self) -> Result<Arc<HashMap<String, String>>, Failure> {
        loop {
            if let Some(bin) = locked(&self.state).bin.clone() {
                return Ok(bin);
            }
            self.ask(Ask::Bin).await?;
        }
    }

    /// Whether a credential that was last compared this many resyncs ago has its turn.
    pub fn may_audit(&self, resyncs_ago: usize) -> bool {
        let mut state = locked(&self.state);
        let has_turn = state.audits_done < AUDITS && resyncs_ago >= state.auditable.div_ceil(AUDITS).max(1);
        state.audits_done += usize::from(has_turn);
        has_turn
    }

    /// Kanidm lets only a service account's manager see or set its validity and credentials.
    pub fn manager_of(&self, account: &Entry) -> Result<&Session, Blocker> {
        let manager = bare_name(account.first("entry_managed_by").unwrap_or_default());
        let covers =
            |name: &str| name == manager || self.get(name).is_some_and(|entry| entry.refers("memberof", &manager));
        let reason = match &self.connection.idm_admin {
            _ if covers(&self.connection.account) => return Ok(&self.connection.operator),
            Some(session) if covers(IDM_ADMIN) => return Ok(session),
            None if covers(IDM_ADMIN) => "Kaniward has no working password for idm_admin",
            _ => "entryManagedBy is neither idm_admin nor a group that it is in",
        };
        let message = format!("Only its manager can set its validity and credentials, and {reason}");
        Err(Blocker::new("NotEntryManager", message))
    }

    /// Whether the copy of an entry lacks its validity, whatever Kanidm holds.
    pub fn hides_validity(&self, entry: &Entry) -> bool {
        entry.has("class", "service_account") && self.manager_of(entry).is_err()
    }

    /// Checks that the copy of a service account is as whole as it can be. A password that is hidden would be replaced.
    pub fn check_managers_view(&self) -> Result<(), Failure> {
        let lost = locked(&self.state).lost_view.clone();
        lost.map_or(Ok(()), |why| Err(Failure::Transient(format!("Cannot read service accounts as idm_admin: {why}"))))
    }

    pub async fn send(&self, session: &Session, request: &Request) -> Result<(), Failure> {
        let _turn = self.writers.acquire().await;
        Ok(session.write(request.method.clone(), &request.path, request.body.clone()).await?)
    }

    /// Creates an entry, in one request with any others that are waiting.
    pub async fn create(&self, attributes: Value) -> Result<(), Failure> {
        let run = async |entries: Vec<Value>| self.create_all(&entries).await;
        self.creates.submit(json!({"attrs": attributes}), run).await.unwrap_or_else(cancelled)
    }

    /// One bad entry fails a whole request, so a refused one is halved until that entry stands alone.
    async fn create_all(&self, entries: &[Value]) -> Vec<Result<(), Failure>> {
        let mut outcomes = vec![];
        let mut parts: Vec<_> = entries.chunks(CREATES_PER_REQUEST).rev().collect();
        while let Some(part) = parts.pop() {
            match self.connection.operator.post("/v1/raw/create", json!({"entries": part})).await.map_err(Failure::from)
            {
                Err(Failure::Blocked(_)) if part.len() > 1 => parts.extend(part.chunks(part.len().div_ceil(2)).rev()),
                outcome => outcomes.extend(vec![outcome; part.len()]),
            }
        }
        outcomes
    }
}
