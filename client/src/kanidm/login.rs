//! Logging in with a password. The steps of a login must all reach the same server process.

use reqwest::{Method, header::HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{metered::send, server::Server};
use crate::Error;

const SESSION_HEADER: &str = "x-kanidm-auth-session-id";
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

impl Server {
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

    async fn begin(&self, account: &str, session: &mut Option<HeaderValue>) -> Result<AuthState, Error> {
        self.step(json!({"init2": {"username": account, "issue": "token", "privileged": true}}), session).await
    }

    async fn step(&self, step: Value, session: &mut Option<HeaderValue>) -> Result<AuthState, Error> {
        let mut request = self.endpoint.request(Method::POST, "/v1/auth").json(&json!({"step": step}));
        if let Some(session) = session.take() {
            request = request.header(SESSION_HEADER, session);
        }
        let response = send(request).await?;
        *session = response.headers().get(SESSION_HEADER).cloned();
        Ok(response.json::<AuthReply>().await?.state)
    }
}
