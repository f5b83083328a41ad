//! Reading a directory from Kanidm, within the limits that Kanidm sets on searches.

use std::{collections::HashMap, sync::Arc};

use kaniward_api::identity::reserved::{self, RECORD_KEY};
use kaniward_client::kanidm::{
    builtin::IDM_ADMIN,
    entries::{self, IDS_PER_SEARCH},
    oauth2,
};
use kaniward_directory::{Attribute, Class, Entry};

use super::{
    fragments,
    full_search::{FullSearch, Share},
};
use crate::{
    connection::{Connection, Session},
    identity::record::RecordKey,
    runtime::Error,
};

/// A login session gets at most 1,024 results, unless an account policy says otherwise.
const MAX_ACCOUNTS_AT_ONCE: usize = 1000;

/// The name of each entry in the recycle bin, by UUID.
pub type RecycleBin = HashMap<String, String>;

/// Which entries to read.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    All(&'a FullSearch<'a>),
    /// Those with these names or UUIDs.
    Ids(&'a [String]),
}

pub struct Found {
    pub entries: Vec<Arc<Entry>>,
    /// Why they lack what only `idm_admin` sees.
    pub managers_view_error: Option<String>,
}

/// Reads entries as the operator, and adds what only `idm_admin` sees of them. `kanidm` is the Kanidm's name.
pub async fn entries(
    connection: &Connection,
    kanidm: &str,
    scope: Scope<'_>,
    share: impl Share,
) -> Result<Found, Error> {
    let mut entries = match scope {
        Scope::All(search) => search.run(&connection.operator, share).await?,
        Scope::Ids(ids) => with_ids(&connection.operator, ids).await?.into_iter().map(share).collect(),
    };
    let managers_view_error = match add_managers_view(connection, kanidm, scope, &mut entries).await {
        Ok(()) => None,
        // An account policy can break the session of idm_admin. The group that would undo that must still be read.
        Err(Error::Kanidm(error)) if error.is_session_unusable() => Some(error.to_string()),
        Err(error) => return Err(error),
    };
    Ok(Found { entries, managers_view_error })
}

/// Whether an entry is a service account that is neither Kanidm's own nor Kaniward's.
pub fn is_users_service_account(entry: &Entry, kanidm: &str) -> bool {
    entry.is(Class::ServiceAccount) && !entry.is_built_in() && !reserved::is_kaniwards(entry.name(), kanidm)
}

pub async fn recycle_bin(operator: &Session) -> Result<RecycleBin, Error> {
    let entries = operator.query(entries::recycled()).await?;
    Ok(entries.iter().map(|entry| (entry.uuid().to_owned(), entry.name().to_owned())).collect())
}

/// Reads the key that signs records, and makes it if the domain has none.
///
/// It is the secret of an OAuth2 client that nobody may log in to: Kanidm generates that, and shows it only to admins.
pub async fn record_key(operator: &Session) -> Result<RecordKey, Error> {
    if let Some(key) = operator.query(oauth2::secret_if_exists(RECORD_KEY)).await? {
        return Ok(RecordKey(key));
    }
    let command = match recycle_bin(operator).await?.into_iter().find(|(_, name)| name == RECORD_KEY) {
        Some((uuid, _)) => entries::revive(&uuid),
        None => oauth2::create(
            RECORD_KEY,
            "Kaniward signs its records with this secret. Do not delete or reset it",
            "https://kaniward.invalid/",
        ),
    };
    operator.execute(command).await?;
    operator.query(oauth2::secret(RECORD_KEY)).await.map(RecordKey)
}

/// Adds what only `idm_admin` can see of the service accounts that it manages.
async fn add_managers_view(
    connection: &Connection,
    kanidm: &str,
    scope: Scope<'_>,
    found: &mut Vec<Arc<Entry>>,
) -> Result<(), Error> {
    let operator = found.iter().find(|entry| entry.name() == connection.account);
    let is_operators = |account: &Entry| {
        let mut managers = account.names(Attribute::ManagedBy);
        operator.is_some_and(|operator| managers.any(|manager| operator.refers(Attribute::MemberOf, manager)))
    };
    let accounts = found.iter().filter(|entry| is_users_service_account(entry, kanidm) && !is_operators(entry));
    let accounts: Vec<_> = accounts.collect();
    let Some(session) = connection.idm_admin.as_ref().filter(|_| !accounts.is_empty()) else {
        return Ok(());
    };
    let mut views = HashMap::new();
    if !matches!(scope, Scope::Ids(_)) && accounts.len() >= IDS_PER_SEARCH {
        let by_uuid = |entry: Entry| (entry.uuid().to_owned(), entry);
        views.extend(in_bulk(session, &accounts, found).await?.into_iter().map(by_uuid));
    }
    let mut left: Vec<_> = accounts.iter().map(|entry| entry.uuid().to_owned()).collect();
    left.retain(|uuid| !views.contains_key(uuid));
    // Only idm_admin itself can see which groups it is in, and so which accounts it manages.
    if views.values().all(|view| view.name() != IDM_ADMIN) {
        left.push(IDM_ADMIN.to_owned());
    }
    views.extend(with_ids(session, &left).await?.into_iter().map(|entry| (entry.uuid().to_owned(), entry)));
    for entry in found.iter_mut() {
        if let Some(view) = views.remove(entry.uuid()) {
            let mut merged = Entry::clone(entry);
            merged.merge(view);
            if merged != **entry {
                *entry = Arc::new(merged);
            }
        }
    }
    found.extend(views.into_values().filter(|entry| entry.name() == IDM_ADMIN).map(Arc::new));
    Ok(())
}

/// Finds most of some service accounts in a few searches, or none if an account policy allows too few results.
async fn in_bulk(session: &Session, accounts: &[&Arc<Entry>], all: &[Arc<Entry>]) -> Result<Vec<Entry>, Error> {
    let class = Class::ServiceAccount;
    let all: Vec<_> = all.iter().filter(|entry| entry.is(class)).map(|entry| entry.name()).collect();
    let wanted: Vec<_> = accounts.iter().map(|entry| entry.name()).collect();
    let queries = if all.len() <= MAX_ACCOUNTS_AT_ONCE {
        vec![entries::of_class(class)]
    } else {
        let searches = fragments::searches(&wanted, &all, MAX_ACCOUNTS_AT_ONCE);
        searches.iter().map(|texts| entries::with_names_containing(class, texts)).collect()
    };
    let mut found = vec![];
    for query in queries {
        let Some(entries) = within_limit(session.query(query).await)? else { break };
        found.extend(entries);
    }
    Ok(found)
}

/// Searches for a few ids at a time, and for fewer if an account policy allows fewer results.
async fn with_ids(session: &Session, ids: &[String]) -> Result<Vec<Entry>, Error> {
    let mut found = HashMap::new();
    let mut size = IDS_PER_SEARCH;
    let mut left = ids;
    while !left.is_empty() {
        let (part, rest) = left.split_at(size.min(left.len()));
        let outcome = session.query(entries::with_ids(part)).await;
        let entries = if part.len() > 1 { within_limit(outcome)? } else { Some(outcome?) };
        match entries {
            Some(entries) => {
                found.extend(entries.into_iter().map(|entry| (entry.uuid().to_owned(), entry)));
                left = rest;
            }
            None => size = part.len() / 2,
        }
    }
    Ok(found.into_values().filter(|entry| Class::IDENTITIES.iter().any(|class| entry.is(*class))).collect())
}

/// Nothing if the search would have more results than an account policy allows.
fn within_limit(outcome: Result<Vec<Entry>, Error>) -> Result<Option<Vec<Entry>>, Error> {
    match outcome {
        Err(Error::Kanidm(error)) if error.is_over_search_limit() => Ok(None),
        other => other.map(Some),
    }
}
