//! Calls by route, for code that does not use the typed ones yet.

use kaniward_client::{Method, image::Image, kanidm::Entry};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::session::Session;
use crate::runtime::Error;

impl Session {
    pub async fn read<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        decoded(self.server.call(&self.token, Method::GET, path, None).await?)
    }

    /// Anything that changes something, which some of Kanidm's GETs do.
    pub async fn write<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<T, Error> {
        decoded(self.kube.as_leader(self.server.call(&self.token, method, path, body)).await?)
    }

    pub async fn post(&self, path: &str, body: Value) -> Result<(), Error> {
        self.write(Method::POST, path, Some(body)).await
    }

    pub async fn delete(&self, path: &str) -> Result<(), Error> {
        self.write(Method::DELETE, path, None).await
    }

    pub async fn upload(&self, path: &str, image: &Image) -> Result<(), Error> {
        self.kube.as_leader(self.server.upload(&self.token, path, image)).await
    }

    /// The caller's own entry. Nothing if the token is not valid here.
    pub async fn whoami(&self) -> Result<Option<Entry>, Error> {
        match self.read::<Value>("/v1/self").await {
            Err(Error::Kanidm(kaniward_client::Error::Status { status: 401, .. })) => Ok(None),
            reply => decoded(reply?["youare"].take()),
        }
    }
}

/// The error leaves the reply out, since that may be a credential.
fn decoded<T: DeserializeOwned>(reply: Value) -> Result<T, Error> {
    serde_json::from_value(reply).map_err(|_| kaniward_client::Error::Unexpected("a request").into())
}
