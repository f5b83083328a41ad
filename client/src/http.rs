//! HTTPS to one server: a pod at its address, or a host that a user has named.

use std::{error::Error as _, net::SocketAddr, time::Duration};

use reqwest::{ClientBuilder, Method, RequestBuilder, Response};
use rustls::ClientConfig;
use url::Url;

use crate::{Error, guard::Guard};

const MAX_ERROR_BODY: usize = 64 << 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A connection to a machine that has died ends after this long in silence, and three probes at this interval.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

/// A server that is dialled directly, with no proxy or redirect.
#[derive(Clone, Debug)]
pub(crate) struct Endpoint {
    client: reqwest::Client,
    base: String,
}

impl Endpoint {
    pub fn new(name: &str, address: SocketAddr, tls: ClientConfig, timeout: Option<Duration>) -> Result<Self, Error> {
        let mut client = builder(tls).resolve(name, address).connect_timeout(CONNECT_TIMEOUT);
        if let Some(timeout) = timeout {
            client = client.timeout(timeout);
        }
        Ok(Self { client: client.build()?, base: format!("https://{name}:{}", address.port()) })
    }

    /// The host in a URL, at the addresses that `guard` allows.
    pub fn guarded(url: &str, tls: ClientConfig, guard: Guard, timeout: Duration) -> Result<Self, Error> {
        let url = Url::parse(url).map_err(|error| Error::Transport(error.to_string()))?;
        guard.check(&url).map_err(|reason| Error::Transport(reason.to_owned()))?;
        let client = builder(tls).dns_resolver(guard).timeout(timeout).build()?;
        Ok(Self { client, base: url.origin().ascii_serialization() })
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.base))
    }
}

fn builder(tls: ClientConfig) -> ClientBuilder {
    reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .tcp_keepalive(KEEP_ALIVE)
        .tcp_keepalive_interval(KEEP_ALIVE)
        .tcp_keepalive_retries(3)
}

/// The body, or as much of it as first exceeds `limit` bytes.
pub(crate) async fn read_up_to(mut response: Response, limit: usize) -> Result<Vec<u8>, Error> {
    let mut body = vec![];
    while body.len() <= limit
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// Sends a request, and turns any status but success into an error with the body.
pub(crate) async fn send(request: RequestBuilder) -> Result<Response, Error> {
    let response = request.send().await?;
    let status = response.status();
    if status.is_success() {
        Ok(response)
    } else {
        let body = read_up_to(response, MAX_ERROR_BODY).await?;
        Err(Error::Status { status: status.as_u16(), body: String::from_utf8_lossy(&body).into_owned() })
    }
}

impl From<reqwest::Error> for Error {
    /// Keeps the innermost cause: the outer ones only say that a request was being sent.
    fn from(error: reqwest::Error) -> Self {
        let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
        Self::Transport(root.map_or_else(|| error.to_string(), ToString::to_string))
    }
}
