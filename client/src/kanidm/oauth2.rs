//! Calls on the secrets and logos of OAuth2 clients.

use kaniward_directory::Attribute;
use reqwest::Method;
use secrecy::SecretString;
use serde_json::json;

use super::{
    call::{self, Body, Command, Query, Request},
    wire,
};
use crate::{Error, image::Image};

/// Creates a confidential client that no group may log in to.
pub fn create(name: &str, display_name: &str, landing_url: &str) -> Command<()> {
    let attributes =
        [(Attribute::Name, name), (Attribute::DisplayName, display_name), (Attribute::LandingUrl, landing_url)];
    Command(Request::post("/v1/oauth2/_basic", wire::new_entry(&attributes)), call::json)
}

/// The secret of a client that must exist.
pub fn secret(client: &str) -> Query<SecretString> {
    Query(secret_request(client), call::json)
}

/// The secret of a client, or nothing if there is no such client.
pub fn secret_if_exists(client: &str) -> Query<Option<SecretString>> {
    Query(secret_request(client), |reply| match reply {
        Err(Error::Status { status: 404, .. }) => Ok(None),
        reply => reply?.json(),
    })
}

/// Removes a client's secret, upon which Kanidm makes a new one.
pub fn reset_secret(client: &str) -> Command<()> {
    let purge = json!({"attrs": {"oauth2_rs_basic_secret": []}});
    Command(Request::new(Method::PATCH, format!("/v1/oauth2/{client}"), Body::Json(purge)), call::json)
}

/// Sets a client's logo.
pub fn upload_logo(client: &str, image: &Image) -> Command<()> {
    Command::upload(format!("/v1/oauth2/{client}/_image"), image)
}

fn secret_request(client: &str) -> Request {
    Request::get(format!("/v1/oauth2/{client}/_basic_secret"))
}

/// Removes a client's logo.
pub fn delete_logo(client: &str) -> Command<()> {
    Command(Request::delete(format!("/v1/oauth2/{client}/_image")), call::json)
}
