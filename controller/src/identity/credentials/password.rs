//! A service account's password.
//!
//! Kanidm makes it, and revokes the old one in the same step. The Secret notes which credential it
//! holds, so one that was made and never stored shows, and is made again.

use kaniward_api::identity::{ServiceAccountSpec, password_secret_name};
use kaniward_client::Method;
use serde_json::Value;

use crate::{
    identity::{
        entry::Managed,
        vault::{self, Content, NOT_OURS, Slot},
    },
    runtime::{failure::Failure, kube::Mode},
};

const CONDITION: &str = "CredentialsInitialized";
const LABEL: &str = "credential.kaniop.rs/account";
const CREDENTIAL_ID: &str = "kaniop.rs/credential-id";
const KEY: &str = "password";

/// Returns whether no rotation is left undone.
pub async fn maintain(managed: &mut Managed<'_, '_>, spec: &ServiceAccountSpec) -> Result<bool, Failure> {
    let name = password_secret_name(managed.visit.identity.name());
    if spec.generate_credentials != Some(true) {
        managed.visit.report.status.credentials_secret = None;
        match Slot::open(managed.visit, name).await {
            Ok(Slot { stored: Some(secret), .. }) => vault::discard(managed.visit, &secret).await?,
            Err(failure) if !matches!(&failure, Failure::Blocked(blocker) if blocker.reason == NOT_OURS) => {
                return Err(failure);
            }
            _ => {}
        }
        return Ok(true);
    }
    let outcome = keep(managed, spec, name.clone()).await;
    let outcome = managed.conclude(CONDITION, outcome)?;
    let report = &mut managed.visit.report;
    let is_done = outcome.is_ok();
    report.status.credentials_secret = is_done.then_some(name);
    report.note(CONDITION, outcome);
    Ok(is_done)
}

async fn keep(managed: &mut Managed<'_, '_>, spec: &ServiceAccountSpec, name: String) -> Result<(), Failure> {
    managed.begin(CONDITION)?;
    let identity = managed.visit.identity.clone();
    let manager = managed.directory.manager_of(&managed.entry)?;
    let route = format!("/v1/service_account/{}/_credential", managed.entry.uuid());
    let mut slot = Slot::open(managed.visit, name).await?;
    let content = |password: &str, id: &str, is_new| Content {
        data: [(KEY.to_owned(), password.to_owned())].into(),
        labels: [(LABEL.to_owned(), identity.name().to_owned())].into(),
        annotations: [(CREDENTIAL_ID.to_owned(), id.to_owned())].into(),
        rotation: spec.credentials_rotation,
        is_new,
        ..Content::default()
    };
    let current_id = async || {
        let status: Value = manager.read(&format!("{route}/_status")).await?;
        Ok::<_, Failure>(status["creds"][0]["uuid"].as_str().unwrap_or_default().to_owned())
    };

    let stored = slot.text(KEY);
    let is_usable = managed.entry.first("primary_credential").is_some()
        && !slot.is_due(&identity, spec.credentials_rotation, managed.visit.now);
    if let Some(password) = stored.as_ref().filter(|_| is_usable) {
        let noted = slot.annotation(CREDENTIAL_ID).map(str::to_owned);
        if let Some(id) = noted.as_ref().filter(|id| !managed.needs_audit(CONDITION, id)) {
            return slot.save(managed.visit, content(password, id, false), Mode::Real).await;
        }
        // A Secret without a note is taken at its word: trying the password could lock the account.
        let id = current_id().await?;
        if noted.is_none_or(|noted| noted == id) {
            managed.note_audit(CONDITION, &id);
            return slot.save(managed.visit, content(password, &id, false), Mode::Real).await;
        }
    }

    slot.save(managed.visit, content("trial", "trial", true), Mode::DryRun).await?;
    managed.visit.memo.audited.remove(CONDITION);
    let password: String = manager.write(Method::GET, &format!("{route}/_generate"), None).await?;
    let id = current_id().await?;
    slot.save(managed.visit, content(&password, &id, true), Mode::Real).await?;
    managed.note_audit(CONDITION, &id);
    if stored.is_some() {
        managed.announce_rotation(&slot.name).await;
    }
    managed.refresh().await
}
