//! Calls on service accounts, their API tokens and their passwords. An account is given by its name or UUID.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use kaniward_api::identity::Purpose;
use kaniward_directory::{Attribute, Entry};
use secrecy::SecretString;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    call::{self, Command, Query, Request},
    wire::{self, WireEntry},
};

/// An API token, as Kanidm lists it.
#[derive(Clone, Debug, Deserialize)]
pub struct ApiToken {
    /// Its identity.
    pub token_id: String,
    /// Its label, which need not be unique.
    pub label: String,
    /// What it may do. Nothing if that is something which no spec can ask for.
    #[serde(deserialize_with = "known_purpose")]
    pub purpose: Option<Purpose>,
    /// When it was issued, in Unix seconds.
    #[serde(default)]
    pub issued_at: i64,
    /// When it stops working, in Unix seconds.
    pub expiry: Option<i64>,
}

fn known_purpose<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Purpose>, D::Error> {
    Ok(serde_json::from_value(Value::deserialize(deserializer)?).ok())
}

/// The id inside an API token. A compact token holds just that, and a long one holds JSON.
pub fn token_id(token: &str) -> Option<String> {
    let payload = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    match Uuid::from_slice(&payload) {
        Ok(id) => Some(id.to_string()),
        Err(_) => serde_json::from_slice::<Value>(&payload).ok()?["token_id"].as_str().map(str::to_owned),
    }
}

/// Whether a token says of itself that it cannot write. A compact one says nothing.
pub fn is_read_only(token: &str) -> bool {
    let payload = token.split('.').nth(1).and_then(|part| BASE64_URL_SAFE_NO_PAD.decode(part).ok()).unwrap_or_default();
    serde_json::from_slice::<Value>(&payload).is_ok_and(|claims| claims["purpose"] == "readonly")
}

/// An account's entry. Nothing if it is absent, or hidden from the caller.
pub fn get(account: &str) -> Query<Option<Entry>> {
    Query(Request::get(route(account, "")), |reply| Ok(reply?.json::<Option<WireEntry>>()?.map(|entry| entry.0)))
}

/// Creates an account, whose credentials the entry called `manager` may set.
pub fn create(name: &str, display_name: &str, manager: &str) -> Command<()> {
    let attributes = [(Attribute::Name, name), (Attribute::DisplayName, display_name), (Attribute::ManagedBy, manager)];
    Command(Request::post("/v1/service_account", wire::new_entry(&attributes)), call::json)
}

/// Deletes an account.
pub fn delete(account: &str) -> Command<()> {
    Command(Request::delete(route(account, "")), call::json)
}

/// An account's API tokens.
pub fn tokens(account: &str) -> Query<Vec<ApiToken>> {
    Query(Request::get(route(account, "/_api_token")), call::json)
}

/// Issues an API token, which Kanidm shows only this once. `expiry` is in Unix seconds.
pub fn issue_token(account: &str, label: &str, purpose: Purpose, expiry: Option<i64>) -> Command<SecretString> {
    // It is compact because Kanidm honours a long token for minutes after it was issued, revoked or not.
    let body = json!({"label": label, "expiry": expiry, "read_write": purpose == Purpose::Readwrite, "compact": true});
    Command(Request::post(route(account, "/_api_token"), body), call::json)
}

/// Revokes an API token.
pub fn revoke_token(account: &str, token_id: &str) -> Command<()> {
    Command(Request::delete(route(account, &format!("/_api_token/{token_id}"))), call::json)
}

/// The id of an account's password, which changes with the password. It is empty if there is none.
pub fn password_id(account: &str) -> Query<String> {
    Query(Request::get(route(account, "/_credential/_status")), |reply| {
        Ok(reply?.json::<Value>()?["creds"][0]["uuid"].as_str().unwrap_or_default().to_owned())
    })
}

/// Has Kanidm make a password, which it shows only this once. The old one stops working in the same step.
pub fn generate_password(account: &str) -> Command<SecretString> {
    Command(Request::get(route(account, "/_credential/_generate")), call::json)
}

fn route(account: &str, rest: &str) -> String {
    format!("/v1/service_account/{account}{rest}")
}
