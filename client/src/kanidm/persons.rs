//! Calls on the credentials of persons.
//!
//! Setting a primary password takes three: [`begin_update`], [`set_password`] and [`commit_update`].

use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};

use super::call::{self, Command, Query, Request};

/// An open update of a person's credentials. It has no `Debug`, since whoever has it can set them.
pub struct Update(Value);

/// Kanidm's words for why account policy does not allow a password alone.
pub struct Forbidden(pub String);

/// What lets a person set their own credentials, once.
#[derive(Deserialize)]
pub struct ResetToken {
    token: SecretString,
    expiry_time: i64,
}

impl ResetToken {
    /// The page to open, on the server with this origin.
    pub fn link(&self, origin: &str) -> SecretString {
        format!("{}/ui/reset?token={}", origin.trim_end_matches('/'), self.token.expose_secret()).into()
    }

    /// When it stops working.
    pub fn expires(&self) -> Option<Timestamp> {
        Timestamp::from_second(self.expiry_time).ok()
    }
}

/// Whether a person's primary credential is a password with no second factor.
pub fn has_password_only(person: &str) -> Query<bool> {
    Query(Request::get(format!("/v1/person/{person}/_credential/_status")), |reply| {
        let status: Value = reply?.json()?;
        Ok(matches!(status["creds"][0]["type_"].as_str(), Some("Password" | "GeneratedPassword")))
    })
}

/// Opens an update, and says whether it may change the primary credential.
pub fn begin_update(person: &str) -> Command<(Update, Result<(), Forbidden>)> {
    Command(Request::get(format!("/v1/person/{person}/_credential/_update")), |reply| {
        let (session, status): (Value, Value) = reply?.json()?;
        let state = &status["primary_state"];
        Ok((Update(session), if state == "Modifiable" { Ok(()) } else { Err(Forbidden(state.to_string())) }))
    })
}

/// Puts a password into an update, and says whether that may then be committed.
pub fn set_password(update: &Update, password: &SecretString) -> Command<Result<(), Forbidden>> {
    let body = json!([{"password": password.expose_secret()}, update.0]);
    Command(Request::post("/v1/credential/_update", body), |reply| {
        let status: Value = reply?.json()?;
        Ok(if status["can_commit"] == true { Ok(()) } else { Err(Forbidden(status["warnings"].to_string())) })
    })
}

/// Stores an update.
pub fn commit_update(update: &Update) -> Command<()> {
    Command(Request::post("/v1/credential/_commit", update.0.clone()), call::json)
}

/// Drops an update.
pub fn cancel_update(update: &Update) -> Command<()> {
    Command(Request::post("/v1/credential/_cancel", update.0.clone()), call::json)
}

/// Sets the POSIX password.
pub fn set_unix_password(person: &str, password: &SecretString) -> Command<()> {
    let body = json!({"value": password.expose_secret()});
    Command(Request::put(format!("/v1/person/{person}/_unix/_credential"), body), call::json)
}

/// Issues a token that lasts this many seconds.
pub fn issue_reset_token(person: &str, seconds: i64) -> Command<ResetToken> {
    Command(Request::get(format!("/v1/person/{person}/_credential/_update_intent/{seconds}")), call::json)
}

/// Queues a mail to the person's primary address, with a link that lasts this many seconds.
pub fn mail_reset_link(person: &str, seconds: i64) -> Command<()> {
    let route = format!("/v1/person/{person}/_credential/_update_intent_send");
    Command(Request::post(route, json!({"ttl": seconds, "email": null})), call::json)
}
