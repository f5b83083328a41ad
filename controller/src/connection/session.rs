//! The only way from a reconciler to Kanidm's API.
//!
//! The client's types say which calls change something. A session can send those only through [`Session::execute`],
//! which first checks that this replica still leads.

use kaniward_client::kanidm::{Command, Query, Server, parts::Part};
use kaniward_directory::{Class, Entry};
use secrecy::SecretString;

use crate::runtime::{Error, kube::Kube};

/// Calls to one server, as one account.
#[derive(Clone)]
pub struct Session {
    kube: Kube,
    server: Server,
    token: SecretString,
}

impl Session {
    pub fn new(kube: Kube, server: Server, token: SecretString) -> Self {
        Self { kube, server, token }
    }

    /// The same server, as another account.
    pub fn acting_as(&self, token: SecretString) -> Self {
        Self { token, ..self.clone() }
    }

    /// The session or API token that it acts with.
    pub fn token(&self) -> &SecretString {
        &self.token
    }

    /// Whether the server accepts that token.
    pub async fn is_valid(&self) -> Result<bool, Error> {
        Ok(self.server.accepts(&self.token).await?)
    }

    /// Reads something.
    pub async fn query<T>(&self, query: Query<T>) -> Result<T, Error> {
        Ok(self.server.query(&self.token, query).await?)
    }

    /// Reads the entries of some classes, and passes each through `keep` as it arrives.
    pub async fn scan<T: Send + 'static>(
        &self,
        classes: &[Class],
        part: &Part,
        keep: impl FnMut(Entry) -> T + Send + 'static,
    ) -> Result<Vec<T>, Error> {
        Ok(self.server.scan(&self.token, classes, part, keep).await?)
    }

    /// Changes something, if this replica still leads.
    pub async fn execute<T>(&self, command: Command<T>) -> Result<T, Error> {
        self.kube.as_leader(self.server.execute(&self.token, command)).await
    }
}
