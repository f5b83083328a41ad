//! The writes to one Kanidm's directory.

use kaniward_client::kanidm::{
    Command,
    entries::{self, CREATES_PER_REQUEST},
    groups,
};
use kaniward_directory::{Attribute, Class, NewEntry};
use kaniward_index::Lane;
use tokio::time::{Instant, sleep_until};

use super::directory::{Directory, cancelled};
use crate::{
    connection::Session,
    identity::owners::Listing,
    runtime::{Error, failure::Failure, locked},
};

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

/// None of them updates the copy, so a [`Directory::refresh`] must follow.
impl Directory {
    /// Changes an entry, when its lane has its turn.
    pub async fn execute(&self, lane: Lane, session: &Session, command: Command<()>) -> Result<(), Error> {
        self.turns.take(lane, Box::pin(session.execute(command))).await
    }

    /// Creates an entry, in one request with any others that are waiting.
    pub async fn create(&self, entry: NewEntry) -> Result<(), NotCreated> {
        let run = async |entries: Vec<NewEntry>| self.create_all(&entries).await;
        let rest = || sleep_until(locked(&self.pace).next_at);
        let outcome = self.creates.submit_paced(entry, CREATES_PER_REQUEST, rest, run).await;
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
            outcome = outcome.and(self.execute(Lane::Creation, &self.connection.operator, command).await);
        }
        self.refresh(pages.into_iter().map(|page| page.name).collect()).await?;
        Ok(outcome?)
    }

    /// One bad entry fails a whole request, so a refused request is halved until that entry stands alone.
    async fn create_all(&self, entries: &[NewEntry]) -> Vec<Result<(), NotCreated>> {
        let mut outcomes = vec![];
        let mut parts = vec![entries];
        while let Some(part) = parts.pop() {
            match self.turns.take(Lane::Creation, Box::pin(self.create_timed(part))).await.map_err(NotCreated::from) {
                Err(NotCreated { failure: Failure::Blocked(_), .. }) if part.len() > 1 => {
                    parts.extend(part.chunks(part.len().div_ceil(2)).rev());
                }
                outcome => outcomes.extend(vec![outcome; part.len()]),
            }
        }
        outcomes
    }

    async fn create_timed(&self, entries: &[NewEntry]) -> Result<(), Error> {
        let start = Instant::now();
        self.connection.operator.execute(entries::create(entries)).await?;
        locked(&self.pace).note(entries.len(), start.elapsed(), Instant::now());
        Ok(())
    }
}
