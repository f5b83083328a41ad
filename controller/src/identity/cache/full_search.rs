//! Reading every entry of a directory, without keeping Kanidm from its logins or outgrowing our memory.

use std::{sync::Arc, time::Duration};

use kaniward_client::kanidm::parts::{self, Part, Sample};
use kaniward_directory::{
    Class, Entry,
    built_in::{ALL_ACCOUNTS, ALL_PERSONS},
};
use kaniward_index::Lane;
use tokio::time::sleep;
use tracing::warn;

use super::turns::Turns;
use crate::{connection::Session, runtime::Error};

/// Kanidm reads this many persons in under a second, which is not worth more requests.
const MAX_UNDIVIDED: usize = 12_000;
/// Kanidm reads this many in a fifth of a second.
const PART_WEIGHT: usize = 2000;
/// Kanidm's time for others after each part.
const REST: Duration = Duration::from_millis(100);
/// Kanidm's own groups of everybody. They are slow to read, though we keep none of their members.
const DYNAMIC_GROUPS: [&str; 2] = [ALL_PERSONS, ALL_ACCOUNTS];
/// How much of a directory is kept for each identity that is allowed. A person takes a fifth of that.
const BYTES_PER_IDENTITY: usize = 2048;

pub struct FullSearch<'a> {
    turns: &'a Turns,
    max_identities: usize,
    /// Empty if one search is to read everything.
    parts: Vec<Part>,
}

impl<'a> FullSearch<'a> {
    pub fn new(turns: &'a Turns, max_identities: usize, mut expected: Vec<Sample>) -> Self {
        let is_large = expected.iter().map(|sample| sample.weight).sum::<usize>() > MAX_UNDIVIDED;
        expected.extend(DYNAMIC_GROUPS.map(|name| Sample::new(name, MAX_UNDIVIDED)));
        let parts = if is_large { parts::divide(expected, PART_WEIGHT) } else { vec![] };
        Self { turns, max_identities, parts }
    }

    /// If so, it may miss an entry that is renamed meanwhile, or find it twice.
    pub fn is_divided(&self) -> bool {
        !self.parts.is_empty()
    }

    pub async fn run(&self, operator: &Session, share: impl Share) -> Result<Vec<Arc<Entry>>, Error> {
        if self.is_divided() {
            match self.read_parts(operator, share.clone()).await {
                Err(Error::Kanidm(error)) if error.is_too_wide() => {
                    warn!(%error, "cannot read the directory in parts, so it is read at once");
                }
                outcome => return outcome,
            }
        }
        self.read(operator, &Part::default(), 0, share).await
    }

    async fn read_parts(&self, operator: &Session, share: impl Share) -> Result<Vec<Arc<Entry>>, Error> {
        let mut found = vec![];
        let mut bytes = 0;
        for part in &self.parts {
            let entries = self.turns.take(Lane::Resync, self.read(operator, part, bytes, share.clone())).await?;
            bytes += entries.iter().map(|entry| entry.bytes()).sum::<usize>();
            found.extend(entries);
            sleep(REST).await;
        }
        Ok(found)
    }

    /// The operator has an API token, for which Kanidm has no limit on the number of results. So the limit is ours.
    async fn read(
        &self,
        operator: &Session,
        part: &Part,
        mut bytes: usize,
        share: impl Share,
    ) -> Result<Vec<Arc<Entry>>, Error> {
        let max_identities = self.max_identities;
        let keep = move |entry| {
            let entry = share(entry);
            bytes += entry.bytes();
            (bytes <= max_identities.saturating_mul(BYTES_PER_IDENTITY)).then_some(entry)
        };
        let kept = operator.scan(&Class::IDENTITIES, part, keep).await?;
        kept.into_iter().collect::<Option<_>>().ok_or_else(|| {
            Error::Precondition(format!(
                "its entries need more memory than maxIdentities: {max_identities} allows. Raise that chart value, and \
                 the memory limit with it"
            ))
        })
    }
}

/// Puts an entry into the form in which it is kept, on the thread that parses the answer.
pub trait Share: Fn(Entry) -> Arc<Entry> + Clone + Send + 'static {}

impl<F: Fn(Entry) -> Arc<Entry> + Clone + Send + 'static> Share for F {}
