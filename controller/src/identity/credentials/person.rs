//! A person's passwords, from Secrets that the user supplies, and credential reset links.

use jiff::Timestamp;
use kaniward_api::{
    annotations::{self, RESET_LINK},
    finding::quote,
    identity::{PersonSpec, SecretKeyRef},
};
use kaniward_client::Method;
use kube::runtime::events::EventType;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    connection::Session,
    identity::{
        entry::Managed,
        vault::{self, Content, Slot},
        wakes::Topic,
    },
    runtime::{conditions::Blocker, failure::Failure, kube::Mode, secrets},
};

const PRIMARY: &str = "primary_credential";
const LINK: &str = "ResetLinkIssued";
const DEFAULT_TTL: i64 = 3600;

pub async fn maintain(managed: &mut Managed<'_, '_>, spec: &PersonSpec) -> Result<(), Failure> {
    let passwords = [
        ("PasswordUpdated", PRIMARY, &spec.password_secret_ref),
        ("PosixPasswordUpdated", "unix_password", &spec.posix_password_secret_ref),
    ];
    for (condition, attribute, source) in passwords {
        if let Some(source) = source {
            let outcome = follow(managed, condition, attribute, source).await;
            let outcome = managed.conclude(condition, outcome)?;
            managed.visit.report.note(condition, outcome);
        }
    }
    if annotations::get(&managed.visit.identity.metadata, RESET_LINK).is_some() {
        let outcome = issue_link(managed, spec).await;
        match managed.conclude(LINK, outcome)? {
            Ok(()) => managed.withdraw(RESET_LINK).await?,
            refused => managed.visit.report.note(LINK, refused),
        }
    }
    Ok(())
}

/// Sets a password when the Secret's value is new, or the account has none. One that the person chose stays until then.
async fn follow(
    managed: &mut Managed<'_, '_>,
    condition: &'static str,
    attribute: &'static str,
    source: &SecretKeyRef,
) -> Result<(), Failure> {
    managed.begin(condition)?;
    let secret = vault::read(managed.visit, &source.name).await?;
    let key = source.key.as_deref().unwrap_or("password");
    let text = secrets::text(secret.as_ref(), key).unwrap_or_default();
    // A file ends in a line break, and nobody can type one into a login.
    let password = text.trim_end_matches(['\r', '\n']);
    if password.is_empty() {
        let message = format!("Waiting for Secret {} to have the key {}", quote(&source.name), quote(key));
        return Err(Blocker::new("PasswordSecretMissing", message).into());
    }
    if managed.was_sent(attribute, password) && managed.entry.first(attribute).is_some() {
        return Ok(());
    }

    managed.visit.confirm().await?;
    managed.visit.hub.wakes.watch(&managed.visit.identity.key(), [Topic::Policy(managed.directory.kanidm.clone())]);
    let operator = &managed.directory.connection.operator;
    let route = format!("/v1/person/{}", managed.entry.uuid());
    if attribute == PRIMARY {
        set_primary(operator, &route, password).await?;
    } else {
        operator
            .write::<()>(Method::PUT, &format!("{route}/_unix/_credential"), Some(json!({"value": password})))
            .await?;
    }
    managed.note_sent([(attribute, password.to_owned())]).await?;
    managed.refresh().await
}

async fn set_primary(operator: &Session, route: &str, password: &str) -> Result<(), Failure> {
    let forbidden = |words: &Value| {
        let message = format!(
            "Account policy forbids a password alone: {words}. See credentialTypeMinimum on the person's groups"
        );
        Failure::from(Blocker::new("PolicyForbids", message))
    };
    let (session, state): (Value, Value) =
        operator.write(Method::GET, &format!("{route}/_credential/_update"), None).await?;
    let update = async {
        if state["primary_state"] != "Modifiable" {
            return Err(forbidden(&state["primary_state"]));
        }
        let state: Value = operator
            .write(Method::POST, "/v1/credential/_update", Some(json!([{"password": password}, session])))
            .await?;
        if state["can_commit"] != true {
            return Err(forbidden(&state["warnings"]));
        }
        Ok(operator.post("/v1/credential/_commit", session.clone()).await?)
    };
    let outcome = update.await;
    if outcome.is_err() {
        // It expires by itself if this fails too.
        operator.post("/v1/credential/_cancel", session.clone()).await.ok();
    }
    outcome
}

#[derive(Deserialize)]
struct Intent {
    token: String,
    expiry_time: i64,
}

async fn issue_link(managed: &mut Managed<'_, '_>, spec: &PersonSpec) -> Result<(), Failure> {
    managed.begin(LINK)?;
    managed.visit.confirm().await?;
    let visit = &*managed.visit;
    let connection = &managed.directory.connection;
    let mut slot = Slot::open(visit, format!("{}-kanidm-reset-link", visit.identity.name())).await?;
    if slot.is_requested(&visit.identity, RESET_LINK) {
        let ttl = spec.credentials_token_ttl.unwrap_or(DEFAULT_TTL);
        let path = format!("/v1/person/{}/_credential/_update_intent/{ttl}", managed.entry.uuid());
        let intent: Intent = connection.operator.write(Method::GET, &path, None).await?;
        let expires = Timestamp::from_second(intent.expiry_time).unwrap_or(visit.now);
        let url = format!("{}/ui/reset?token={}", connection.origin.trim_end_matches('/'), intent.token);
        let data = [("link".to_owned(), url), ("expires".to_owned(), expires.to_string())].into();
        slot.save(visit, Content { data, is_new: true, ..Content::default() }, Mode::Real).await?;
        visit
            .announce(EventType::Normal, LINK, &format!("Secret {} holds a link that lasts until {expires}", slot.name))
            .await;
    }
    managed.visit.report.status.reset_link_secret = Some(slot.name);
    Ok(())
}
