//! Sending calls to one Kanidm server.

use std::{net::SocketAddr, time::Duration};

use kaniward_certs::{Certificate, tls};
use kaniward_directory::{Class, Entry};
use reqwest::{
    Method, Response,
    multipart::{self, Form},
};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::{
    call::{self, Body, Command, Query, Reply, Request},
    domain, entries,
    metered::send,
    parts::Part,
    scan::{self, Chunks},
};
use crate::{
    Error,
    agent::Database,
    guard::Guard,
    http::{Endpoint, read_up_to},
};

const TIMEOUT: Duration = Duration::from_secs(10);
/// A host that a user has chosen must not be able to fill our memory. This is about 50,000 entries.
const MAX_EXTERNAL_MIB: usize = 32;
const NOT_PUBLIC: &str = "its address is not public. The chart value externalServers.allowPrivateHosts allows that";
const VERSION_HEADER: &str = "x-kanidm-version";

/// One Kanidm server.
#[derive(Clone, Debug)]
pub struct Server {
    pub(super) endpoint: Endpoint,
    /// The most bytes that an answer may have.
    max_answer: usize,
}

impl Server {
    /// The server at `address`, which must present one of `certificates`.
    pub fn new(address: SocketAddr, certificates: &[Certificate]) -> Result<Self, Error> {
        let endpoint = Endpoint::new("kanidm", address, tls::pinned_client(certificates)?, Some(TIMEOUT))?;
        Ok(Self { endpoint, max_answer: usize::MAX })
    }

    /// The server at a URL that a user has chosen, with a certificate from a public CA or from one of `authorities`.
    pub fn external(url: &str, authorities: &[Certificate], allow_private: bool) -> Result<Self, Error> {
        let guard = Guard { allow_private, refusal: NOT_PUBLIC };
        let endpoint = Endpoint::guarded(url, tls::public_client(authorities)?, guard, TIMEOUT)?;
        Ok(Self { endpoint, max_answer: MAX_EXTERNAL_MIB << 20 })
    }

    /// Reads something.
    pub async fn query<T>(&self, token: &SecretString, Query(request, decode): Query<T>) -> Result<T, Error> {
        decode(self.exchange(token, request).await)
    }

    /// Reads the entries of some classes in one part. Each goes through `keep` as it arrives, on a thread of its own.
    pub async fn scan<T: Send + 'static>(
        &self,
        token: &SecretString,
        classes: &[Class],
        part: &Part,
        keep: impl FnMut(Entry) -> T + Send + 'static,
    ) -> Result<Vec<T>, Error> {
        let mut response = self.open(token, entries::in_part(classes, part).0).await?;
        let (sender, chunks) = Chunks::channel();
        let parser = tokio::task::spawn_blocking(move || scan::entries(chunks, keep));
        let mut length = 0;
        while let Some(chunk) = response.chunk().await? {
            length += chunk.len();
            self.check_length(length)?;
            if sender.send(chunk.into()).await.is_err() {
                break;
            }
        }
        drop(sender);
        parser.await.map_err(|error| Error::Transport(error.to_string()))?.map_err(|error| call::unreadable(&error))
    }

    /// Changes something.
    pub async fn execute<T>(&self, token: &SecretString, Command(request, decode): Command<T>) -> Result<T, Error> {
        decode(self.exchange(token, request).await)
    }

    /// Checks that it serves HTTPS. An empty server does too.
    pub async fn ping(&self) -> Result<(), Error> {
        send(self.endpoint.request(Method::GET, "/status")).await.map(drop)
    }

    /// Whether a session or API token is valid here. This writes nothing and cannot lock anything.
    pub async fn accepts(&self, token: &SecretString) -> Result<bool, Error> {
        let reply = call::if_authorized(self.exchange(token, Request::get("/v1/auth/valid")).await)?;
        Ok(reply.map(|reply| reply.json::<Value>()).transpose()?.is_some())
    }

    /// The domain that it holds, and its version.
    pub async fn domain(&self, token: &SecretString) -> Result<(Database, Option<String>), Error> {
        self.query(token, domain::identify()).await
    }

    /// Calls any route. This is for tests, and for routes that Kaniward itself does not use.
    pub async fn call(
        &self,
        token: &SecretString,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Value, Error> {
        call::json(self.exchange(token, Request::new(method, path, body.map_or(Body::Empty, Body::Json))).await)
    }

    async fn exchange(&self, token: &SecretString, request: Request) -> Result<Reply, Error> {
        let response = self.open(token, request).await?;
        let version = response.headers().get(VERSION_HEADER).and_then(|value| value.to_str().ok()).map(str::to_owned);
        let body = read_up_to(response, self.max_answer).await?;
        self.check_length(body.len())?;
        Ok(Reply { body, version })
    }

    fn check_length(&self, bytes: usize) -> Result<(), Error> {
        if bytes > self.max_answer {
            return Err(Error::Transport(format!("its answer is larger than {MAX_EXTERNAL_MIB} MiB")));
        }
        Ok(())
    }

    /// Sends a request, and leaves the body of its answer unread.
    async fn open(&self, token: &SecretString, request: Request) -> Result<Response, Error> {
        let builder = self.endpoint.request(request.method, &request.path).bearer_auth(token.expose_secret());
        let builder = match request.body {
            Body::Empty => builder,
            Body::Json(body) => builder.json(&body),
            Body::Image(image) => {
                let part = multipart::Part::bytes(image.bytes).file_name("logo").mime_str(image.media_type)?;
                builder.multipart(Form::new().part("image", part))
            }
        };
        send(builder.timeout(request.timeout.unwrap_or(TIMEOUT))).await
    }
}
