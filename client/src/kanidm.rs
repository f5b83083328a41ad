//! Kanidm's HTTP API, on one server: the steps of a login must all reach the same process.

use std::{net::SocketAddr, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};

use kaniward_certs::{Certificate, tls};
use reqwest::{
    Method,
    header::HeaderValue,
    multipart::{Form, Part},
};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

pub use crate::entry::Entry;
use crate::{Error, agent::Database, http::Endpoint, image::Image, metered::send};

const TIMEOUT: Duration = Duration::from_secs(10);
/// A search may return the whole directory.
const SEARCH_TIMEOUT: Duration = Duration::from_mins(1);
const SESSION_HEADER: &str = "x-kanidm-auth-session-id";
const VERSION_HEADER: &str = "x-kanidm-version";
const NO_PASSWORD: &str = "invalid credential state";
const WRONG_PASSWORD: &str = "incorrect password";

/// How a login ended.
#[derive(Debug)]
pub enum Login {
    /// With this session token.
    Accepted(SecretString),
    /// The password is wrong, or the account has none. Repeating it would lock the account.
    Refused,
    /// For a reason that says nothing about the password, such as a lock or a second factor.
    Blocked(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum AuthState {
    Choose(Vec<String>),
    Continue(serde::de::IgnoredAny),
    Denied(String),
    Success(SecretString),
}

#[derive(Deserialize)]
struct AuthReply {
    state: AuthState,
}

/// An API token, as Kanidm lists it.
#[derive(Clone, Debug, Deserialize)]
pub struct ApiToken {
    /// Its identity.
    pub token_id: String,
    /// Its label, which need not be unique.
    pub label: String,
    /// `readonly` or `readwrite`.
    pub purpose: String,
    /// When it stops working, in Unix seconds.
    pub expiry: Option<i64>,
}

/// Which API token a text is. A compact one holds just that, and a long one holds JSON.
pub fn token_id(token: &str) -> Option<String> {
    let payload = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    match Uuid::from_slice(&payload) {
        Ok(id) => Some(id.to_string()),
        Err(_) => serde_json::from_slice::<Value>(&payload).ok()?["token_id"].as_str().map(str::to_owned),
    }
}

/// Reads a reply that is a list of entries.
pub fn entries(reply: Value) -> Result<Vec<Entry>, Error> {
    serde_json::from_value(reply).map_err(|_| Error::Unexpected("a search"))
}

/// One Kanidm server.
#[derive(Clone, Debug)]
pub struct Server(Endpoint);

impl Server {
    /// The server at `address`, which must present one of `certificates`.
    pub fn new(address: SocketAddr, certificates: &[Certificate]) -> Result<Self, Error> {
        Endpoint::new("kanidm", address, tls::pinned_client(certificates)?, TIMEOUT).map(Self)
    }

    /// Checks that it serves HTTPS. An empty server does too.
    pub async fn ping(&self) -> Result<(), Error> {
        send(self.0.request(Method::GET, "/status")).await.map(drop)
    }

    /// Whether an account has ever been given a credential. This costs no login attempt.
    pub async fn has_credential(&self, account: &str) -> Result<bool, Error> {
        let state = self.begin(account, &mut None).await?;
        Ok(!matches!(state, AuthState::Denied(reason) if reason == NO_PASSWORD))
    }

    /// Logs in with a password. Each failure counts towards a lock, so never use this as a probe.
    pub async fn login(&self, account: &str, password: &SecretString) -> Result<Login, Error> {
        let mut session = None;
        let mut state = self.begin(account, &mut session).await?;
        if matches!(&state, AuthState::Choose(ways) if ways.iter().any(|way| way == "password")) {
            state = self.step(json!({"begin": "password"}), &mut session).await?;
        }
        if matches!(state, AuthState::Continue(_)) {
            state = self.step(json!({"cred": {"password": password.expose_secret()}}), &mut session).await?;
        }
        Ok(match state {
            AuthState::Success(token) => Login::Accepted(token),
            AuthState::Denied(reason) if reason == NO_PASSWORD || reason == WRONG_PASSWORD => Login::Refused,
            AuthState::Denied(reason) => Login::Blocked(reason),
            AuthState::Choose(_) | AuthState::Continue(_) => {
                Login::Blocked("a password alone is not enough".to_owned())
            }
        })
    }

    /// Whether a session or API token is valid here. This writes nothing and cannot lock anything.
    pub async fn accepts(&self, token: &SecretString) -> Result<bool, Error> {
        match self.call(token, Method::GET, "/v1/auth/valid", None).await {
            Ok(_) => Ok(true),
            Err(Error::Status { status: 401, .. }) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Calls any route with a token. Kanidm answers `null` for an entry that is absent or hidden.
    pub async fn call(
        &self,
        token: &SecretString,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Value, Error> {
        Ok(self.exchange(token, method, path, body).await?.0)
    }

    /// The domain that it holds, and its version.
    pub async fn domain(&self, token: &SecretString) -> Result<(Database, Option<String>), Error> {
        let (reply, version) = self.exchange(token, Method::GET, "/v1/domain", None).await?;
        let read = |entry: &Entry| {
            let domain_uuid = entry.first("domain_uuid")?.to_owned();
            let domain_name = entry.first("domain_name")?.to_owned();
            Some(Database { domain_uuid, domain_name, holds_data: true })
        };
        Ok((entries(reply)?.first().and_then(read).ok_or(Error::Unexpected("a read of the domain"))?, version))
    }

    /// The entries that match a filter and that the caller may see.
    pub async fn search(&self, token: &SecretString, filter: Value) -> Result<Vec<Entry>, Error> {
        #[derive(Deserialize)]
        struct Reply {
            entries: Vec<Entry>,
        }
        let request = self.0.request(Method::POST, "/v1/raw/search").bearer_auth(token.expose_secret());
        Ok(send(request.json(&json!({"filter": filter})).timeout(SEARCH_TIMEOUT)).await?.json::<Reply>().await?.entries)
    }

    /// Sends a logo to one of the `_image` routes.
    pub async fn upload(&self, token: &SecretString, path: &str, image: &Image) -> Result<(), Error> {
        let part = Part::bytes(image.bytes.clone()).file_name("logo").mime_str(image.media_type)?;
        let request = self.0.request(Method::POST, path).bearer_auth(token.expose_secret());
        send(request.multipart(Form::new().part("image", part))).await.map(drop)
    }

    /// A call, with the server's version.
    pub(crate) async fn exchange(
        &self,
        token: &SecretString,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<(Value, Option<String>), Error> {
        let mut request = self.0.request(method, path).bearer_auth(token.expose_secret());
        if let Some(body) = body {
            request = request.json(&body);
        }
        let response = send(request).await?;
        let version = response.headers().get(VERSION_HEADER).and_then(|value| value.to_str().ok()).map(str::to_owned);
        Ok((response.json().await?, version))
    }

    async fn begin(&self, account: &str, session: &mut Option<HeaderValue>) -> Result<AuthState, Error> {
        self.step(json!({"init2": {"username": account, "issue": "token", "privileged": true}}), session).await
    }

    async fn step(&self, step: Value, session: &mut Option<HeaderValue>) -> Result<AuthState, Error> {
        let mut request = self.0.request(Method::POST, "/v1/auth").json(&json!({"step": step}));
        if let Some(session) = session.take() {
            request = request.header(SESSION_HEADER, session);
        }
        let response = send(request).await?;
        *session = response.headers().get(SESSION_HEADER).cloned();
        Ok(response.json::<AuthReply>().await?.state)
    }
}
