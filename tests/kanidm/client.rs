//! A Kanidm server as a test sees it: blocking calls, over a connection that is made anew each time.

use std::{net::SocketAddr, sync::LazyLock};

use anyhow::{Result, bail};
use kaniward_certs::{Certificate, tls::pinned_client};
use kaniward_client::kanidm::{Login, Server};
use kaniward_harness::{Process, TestCertificate, eventually};
use reqwest::{Method, RequestBuilder, Response, redirect::Policy};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

pub struct Client {
    pub server: Server,
    http: reqwest::Client,
    address: SocketAddr,
    _tunnel: Option<Process>,
}

impl Client {
    /// For a server that must present exactly `tls`.
    pub fn new(address: SocketAddr, tls: &TestCertificate, tunnel: Option<Process>) -> Result<Self> {
        let accepted = [Certificate::from_text(tls.certificate.as_bytes())?];
        let http = reqwest::Client::builder()
            .no_proxy()
            .redirect(Policy::none())
            .tls_backend_preconfigured(pinned_client(&accepted)?);
        Ok(Self { server: Server::new(address, &accepted)?, http: http.build()?, address, _tunnel: tunnel })
    }

    /// A request that is not JSON in and out.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("https://{}{path}", self.address))
    }

    pub fn send(&self, request: RequestBuilder) -> Result<Response> {
        let request = request.build()?;
        Ok(block_on(async { self.http.execute(request).await })?.error_for_status()?)
    }

    pub fn ping(&self) -> Result<()> {
        Ok(block_on(self.server.ping())?)
    }

    /// An earlier session, if this server takes it.
    pub fn resume(&self, token: SecretString) -> Result<Option<Session<'_>>> {
        Ok(block_on(self.server.accepts(&token))?.then_some(Session { client: self, token }))
    }

    pub fn login(&self, account: &str, password: &str) -> Result<Session<'_>> {
        // Any failed login, such as the operator's test of an old password, locks the account for a moment.
        let attempt = || match block_on(self.server.login(account, &password.into())) {
            Ok(Login::Blocked(reason)) if reason.contains("temporarily locked") => bail!(reason),
            outcome => Ok(outcome),
        };
        match eventually("the lock to lift", attempt)?? {
            Login::Accepted(token) => Ok(Session { client: self, token }),
            other => bail!("the login of {account} ended as {other:?}"),
        }
    }
}

pub struct Session<'a> {
    client: &'a Client,
    pub token: SecretString,
}

impl Session<'_> {
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, path).bearer_auth(self.token.expose_secret())
    }

    pub fn call(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value> {
        Ok(block_on(self.client.server.call(&self.token, method, path, body))?)
    }

    /// Makes an account that only Kanidm's database knows of, as a witness that the data survives.
    pub fn create_person(&self, name: &str) -> Result<()> {
        self.call(Method::POST, "/v1/person", Some(json!({"attrs": {"name": [name], "displayname": [name]}}))).map(drop)
    }

    pub fn has_person(&self, name: &str) -> Result<bool> {
        Ok(!self.call(Method::GET, &format!("/v1/person/{name}"), None)?.is_null())
    }
}
