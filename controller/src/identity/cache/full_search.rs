//! Reading every entry of a directory, without keeping Kanidm from its logins or outgrowing our memory.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use kaniward_client::kanidm::parts::{Part, Reading, Sample};
use kaniward_directory::{Class, Entry};
use kaniward_index::Lane;

use super::turns::Turns;
use crate::{connection::Session, runtime::Error};

/// How much of a directory is kept for each identity that is allowed. A person takes a fifth of that.
const BYTES_PER_IDENTITY: usize = 2048;

pub struct FullSearch<'a> {
    turns: &'a Turns,
    max_identities: usize,
    pub reading: Reading,
}

impl<'a> FullSearch<'a> {
    pub fn new(turns: &'a Turns, max_identities: usize, expected: Vec<Sample>) -> Self {
        Self { turns, max_identities, reading: Reading::new(expected) }
    }

    pub async fn run(&self, operator: &Session, share: impl Share) -> Result<Vec<Arc<Entry>>, Error> {
        let bytes_so_far = &AtomicUsize::new(0);
        let search = move |part: Part| {
            let share = share.clone();
            async move {
                if part == Part::default() {
                    return self.read(operator, &part, 0, share).await;
                }
                let read = self.read(operator, &part, bytes_so_far.load(Relaxed), share);
                let entries = self.turns.take(Lane::Resync, read).await?;
                bytes_so_far.fetch_add(entries.iter().map(|entry| entry.bytes()).sum(), Relaxed);
                Ok(entries)
            }
        };
        self.reading.run(search, |error| matches!(error, Error::Kanidm(error) if error.is_too_wide())).await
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
