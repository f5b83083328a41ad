//! Filling the copy from Kanidm.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use kaniward_api::{
    identity::reserved::{self, RECORD_KEY},
    rules::syntax::is_uuid,
};
use kaniward_client::{Method, kanidm::Entry};
use secrecy::SecretString;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Directory, IDM_ADMIN, snapshot::News};
use crate::{
    connection::Session,
    identity::{seal::Seal, wakes::Topic},
    runtime::{Error, failure::Failure, locked},
};

const CLASSES: [&str; 4] = ["person", "group", "oauth2_resource_server", "service_account"];
/// Kanidm allows 32 elements in a filter.
const IDS_PER_SEARCH: usize = 28;
/// Beyond this, one search for everything is cheaper.
const MAX_IDS: usize = 20 * IDS_PER_SEARCH;
/// A session gets at most 1,024 results, unless an account policy says otherwise.
const MAX_ACCOUNTS_AT_ONCE: usize = 1000;
/// How long a failed read is repeated to everyone, so that a dead server cannot tie up every visit.
const REST: Duration = Duration::from_secs(2);

pub enum Ask {
    /// These names or UUIDs, or everything if that is due.
    Entries(Vec<String>),
    Bin,
}

impl Directory {
    pub(super) async fn answer(&self, asks: &[Ask]) -> Result<(), Failure> {
        if let Some((_, failure)) = locked(&self.state).failure.as_ref().filter(|(at, _)| at.elapsed() < REST) {
            return Err(failure.clone());
        }
        // Nothing can be judged without the copy, whatever Kanidm's reason.
        let outcome =
            self.read(asks).await.map_err(|error| Failure::Transient(format!("Cannot read from Kanidm: {error}")));
        locked(&self.state).failure = outcome.clone().err().map(|failure| (Instant::now(), failure));
        outcome
    }

    async fn read(&self, asks: &[Ask]) -> Result<(), Error> {
        let asked = asks.iter().flat_map(|ask| if let Ask::Entries(ids) = ask { &ids[..] } else { &[] });
        // An entry that was renamed must not pass for deleted.
        let with_uuid = |id: &String| [Some(id.clone()), self.get(id).map(|entry| entry.uuid().to_owned())];
        let ids = Vec::from_iter(asked.flat_map(with_uuid).flatten().collect::<BTreeSet<_>>());
        if ids.len() > MAX_IDS || !locked(&self.state).is_current {
            self.read_all().await?;
        } else if !ids.is_empty() {
            let mut found = search_ids(&self.connection.operator, &ids).await?;
            let refusal = lasting(self.add_managers_view(&mut found, false).await)?;
            let mut state = locked(&self.state);
            state.lost_view = refusal.or(state.lost_view.take());
            let had = ids.iter().filter_map(|id| Some(state.snapshot.get(id)?.uuid().to_owned())).collect::<Vec<_>>();
            let news = state.snapshot.update(&ids, found);
            if had.iter().any(|uuid| state.snapshot.get(uuid).is_none()) {
                state.bin = None;
            }
            drop(state);
            self.tell(news);
        }
        if asks.iter().any(|ask| matches!(ask, Ask::Bin)) && locked(&self.state).bin.is_none() {
            let bin = self.read_bin().await?;
            locked(&self.state).bin = Some(Arc::new(bin));
        }
        Ok(())
    }

    async fn read_all(&self) -> Result<(), Error> {
        let seal = Seal(self.read_key().await?);
        // An API token has no limit on the number of results.
        let filter = json!({"or": CLASSES.map(|class| json!({"eq": ["class", class]}))});
        let mut found = search(&self.connection.operator, filter).await?;
        let refusal = lasting(self.add_managers_view(&mut found, true).await)?;

        let mut state = locked(&self.state);
        state.lost_view = refusal;
        let has_secret =
            |entry: &&Entry| entry.has("class", "oauth2_resource_server_basic") || self.is_users_account(entry);
        state.auditable = found.iter().filter(has_secret).filter(|entry| entry.name() != RECORD_KEY).count();
        let known: Vec<_> = state.snapshot.entries().map(|entry| entry.uuid().to_owned()).collect();
        let news = state.snapshot.update(&known, found);
        state.seal = Some(seal);
        state.is_current = true;
        state.bin = None;
        drop(state);
        // Nobody has looked at the first copy yet.
        if !known.is_empty() {
            self.tell(news);
        }
        Ok(())
    }

    fn is_users_account(&self, entry: &Entry) -> bool {
        entry.has("class", "service_account")
            && !entry.is_built_in()
            && !reserved::is_kaniwards(entry.name(), &self.kanidm.name)
    }

    /// Adds what only `idm_admin` can see of the service accounts that it manages.
    ///
    /// An account policy can break its session. The group that would undo that must be read all the same.
    async fn add_managers_view(&self, found: &mut Vec<Entry>, is_whole_directory: bool) -> Result<(), Error> {
        let mut accounts: Vec<_> =
            found.iter().filter(|entry| self.is_users_account(entry)).map(|entry| entry.uuid().to_owned()).collect();
        let Some(session) = self.connection.idm_admin.as_ref().filter(|_| !accounts.is_empty()) else {
            return Ok(());
        };
        // Only it can see which groups it is in, and so what it manages.
        accounts.push(IDM_ADMIN.to_owned());
        let total = found.iter().filter(|entry| entry.has("class", "service_account")).count();
        let mut all_at_once = None;
        if is_whole_directory && accounts.len() > IDS_PER_SEARCH && total < MAX_ACCOUNTS_AT_ONCE {
            all_at_once = within_limit(search(session, json!({"eq": ["class", "service_account"]})).await)?;
        }
        let seen = match all_at_once {
            Some(seen) => seen,
            None => search_ids(session, &accounts).await?,
        };
        let mut seen: HashMap<_, _> = seen.into_iter().map(|entry| (entry.uuid().to_owned(), entry)).collect();
        for entry in found.iter_mut() {
            if let Some(view) = seen.remove(entry.uuid()) {
                entry.absorb(view);
            }
        }
        found.extend(seen.into_values().filter(|entry| entry.name() == IDM_ADMIN));
        Ok(())
    }

    async fn read_bin(&self) -> Result<HashMap<String, String>, Error> {
        let entries: Vec<Entry> = self.connection.operator.read("/v1/recycle_bin").await?;
        Ok(entries.iter().map(|entry| (entry.uuid().to_owned(), entry.name().to_owned())).collect())
    }

    /// The secret of an OAuth2 client that nobody may log in to: Kanidm makes it, and shows it only to admins.
    async fn read_key(&self) -> Result<SecretString, Error> {
        let operator = &self.connection.operator;
        let path = format!("/v1/oauth2/{RECORD_KEY}/_basic_secret");
        match operator.read(&path).await {
            Ok(Some(key)) => return Ok(key),
            Ok(None) | Err(Error::Kanidm(kaniward_client::Error::Status { status: 404, .. })) => {}
            Err(error) => return Err(error),
        }
        if let Some((uuid, _)) = self.read_bin().await?.into_iter().find(|(_, name)| name == RECORD_KEY) {
            operator.write::<()>(Method::POST, &format!("/v1/recycle_bin/{uuid}/_revive"), None).await?;
        } else {
            let attributes = json!({
                "name": [RECORD_KEY],
                "displayname": ["Kaniward signs its records with this secret. Do not delete or reset it"],
                "oauth2_rs_origin_landing": ["https://kaniward.invalid/"],
            });
            operator.post("/v1/oauth2/_basic", json!({"attrs": attributes})).await?;
        }
        operator.read(&path).await
    }

    fn tell(&self, news: News) {
        let policy = news.policy_changed.then(|| Topic::Policy(self.kanidm.clone()));
        self.wakes.fire(news.ids.into_iter().map(|id| Topic::Entry(self.kanidm.clone(), id)).chain(policy));
    }
}

async fn search(session: &Session, filter: Value) -> Result<Vec<Entry>, Error> {
    Ok(session.server.search(&session.token, filter).await?)
}

/// A refusal that another try with the same session would meet too. Any other failure is passed on.
fn lasting(outcome: Result<(), Error>) -> Result<Option<String>, Error> {
    match outcome {
        Err(error @ Error::Kanidm(kaniward_client::Error::Status { status: 400..=403 | 500, .. })) => {
            Ok(Some(error.to_string()))
        }
        other => other.map(|()| None),
    }
}

/// Nothing if the search would have more results than an account policy allows.
fn within_limit(outcome: Result<Vec<Entry>, Error>) -> Result<Option<Vec<Entry>>, Error> {
    match outcome {
        Err(Error::Kanidm(kaniward_client::Error::Status { body, .. })) if body.contains("resourcelimit") => Ok(None),
        other => other.map(Some),
    }
}

async fn search_ids(session: &Session, ids: &[String]) -> Result<Vec<Entry>, Error> {
    let mut found = HashMap::new();
    let mut size = IDS_PER_SEARCH;
    let mut left = ids;
    while !left.is_empty() {
        let (part, rest) = left.split_at(size.min(left.len()));
        let terms: Vec<_> =
            part.iter().map(|id| json!({"eq": [if is_uuid(id) { "uuid" } else { "name" }, id]})).collect();
        let outcome = search(session, json!({"or": terms})).await;
        let entries = if part.len() > 1 { within_limit(outcome)? } else { Some(outcome?) };
        match entries {
            Some(entries) => {
                found.extend(entries.into_iter().map(|entry| (entry.uuid().to_owned(), entry)));
                left = rest;
            }
            None => size = part.len() / 2,
        }
    }
    Ok(found.into_values().filter(|entry| CLASSES.iter().any(|class| entry.has("class", class))).collect())
}
