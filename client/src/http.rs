//! HTTPS to one pod, by address.

use std::{error::Error as _, net::SocketAddr, time::Duration};

use reqwest::{Method, RequestBuilder, Response};
use rustls::ClientConfig;

use crate::Error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A connection to a machine that has died ends after this long in silence, and three probes at this interval.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

/// A server that is dialled at a fixed address, so that no DNS, proxy or redirect is involved.
#[derive(Clone, Debug)]
pub(crate) struct Endpoint {
    client: reqwest::Client,
    base: String,
}

impl Endpoint {
    pub fn new(name: &str, address: SocketAddr, tls: ClientConfig, timeout: Option<Duration>) -> Result<Self, Error> {
        let mut client = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .resolve(name, address)
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_keepalive(KEEP_ALIVE)
            .tcp_keepalive_interval(KEEP_ALIVE)
            .tcp_keepalive_retries(3);
        if let Some(timeout) = timeout {
            client = client.timeout(timeout);
        }
        Ok(Self { client: client.build()?, base: format!("https://{name}:{}", address.port()) })
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.base))
    }
}

/// Sends a request, and turns any status but success into an error with the body.
pub(crate) async fn send(request: RequestBuilder) -> Result<Response, Error> {
    let response = request.send().await?;
    let status = response.status();
    if status.is_success() {
        Ok(response)
    } else {
        Err(Error::Status { status: status.as_u16(), body: response.text().await? })
    }
}

impl From<reqwest::Error> for Error {
    /// Keeps the innermost cause: the outer ones only say that a request was being sent.
    fn from(error: reqwest::Error) -> Self {
        let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
        Self::Transport(root.map_or_else(|| error.to_string(), ToString::to_string))
    }
}
