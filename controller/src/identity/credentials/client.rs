//! An OAuth2 client's secret, which can be read back and so is never lost, and its logo.

use std::time::Duration;

use kaniward_api::identity::{CLIENT_ID_KEY, CLIENT_SECRET_KEY, OAuth2ClientSpec, client_secret_name};
use kaniward_client::Method;
use serde_json::json;

use crate::{
    identity::{
        entry::Managed,
        vault::{Content, Slot},
    },
    runtime::{
        failure::{Failure, unless_transient},
        images::{self, DOWNLOADING},
        kube::Mode,
    },
};

const SECRET: &str = "SecretInitialized";
const IMAGE: &str = "ImageUpdated";
const DOWNLOAD_POLL: Duration = Duration::from_millis(500);

/// Returns whether no rotation is left undone.
pub async fn maintain(managed: &mut Managed<'_, '_>, spec: &OAuth2ClientSpec) -> Result<bool, Failure> {
    let mut is_done = true;
    if !spec.is_public() {
        let outcome = keep_secret(managed, spec).await;
        let outcome = managed.conclude(SECRET, outcome)?;
        let report = &mut managed.visit.report;
        let name = client_secret_name(managed.visit.identity.name());
        is_done = outcome.is_ok();
        report.status.secret_name = outcome.is_ok().then_some(name);
        let optional = [
            ("SecretRotated", spec.secret_rotation.is_some()),
            ("SecretTemplateSynced", spec.secret_template.is_some()),
        ];
        for (condition, _) in
            [(SECRET, true), ("SecretKeyAliasesSynced", true)].into_iter().chain(optional).filter(|(_, is_set)| *is_set)
        {
            report.note(condition, outcome.clone());
        }
    }
    let outcome = unless_transient(keep_image(managed, spec).await)?;
    managed.visit.again = outcome.as_ref().is_err_and(|blocker| blocker.reason == DOWNLOADING).then_some(DOWNLOAD_POLL);
    managed.visit.report.note(IMAGE, outcome);
    Ok(is_done)
}

async fn keep_secret(managed: &mut Managed<'_, '_>, spec: &OAuth2ClientSpec) -> Result<(), Failure> {
    managed.begin(SECRET)?;
    let identity = managed.visit.identity.clone();
    let operator = &managed.directory.connection.operator;
    let id = managed.entry.name().to_owned();
    let mut slot = Slot::open(managed.visit, client_secret_name(identity.name())).await?;
    let stored = slot.text(CLIENT_SECRET_KEY);
    let is_due = slot.is_due(&identity, spec.secret_rotation, managed.visit.now);
    let content = |secret: &str| {
        let aliases = spec.secret_key_aliases.clone().unwrap_or_default();
        let ids = aliases
            .client_id
            .into_iter()
            .flatten()
            .chain([CLIENT_ID_KEY.to_owned()])
            .map(|key| (key, identity.target.entry.clone()));
        let secrets = aliases
            .client_secret
            .into_iter()
            .flatten()
            .chain([CLIENT_SECRET_KEY.to_owned()])
            .map(|key| (key, secret.to_owned()));
        Content {
            data: ids.chain(secrets).collect(),
            template: spec.secret_template.clone().unwrap_or_default(),
            rotation: spec.secret_rotation,
            is_new: stored.as_deref() != Some(secret),
            ..Content::default()
        }
    };
    if let Some(secret) = stored.as_ref().filter(|secret| !is_due && !managed.needs_audit(SECRET, secret)) {
        return slot.save(managed.visit, content(secret), Mode::Real).await;
    }

    let path = format!("/v1/oauth2/{id}/_basic_secret");
    let mut secret: String = operator.read(&path).await?;
    // If Kanidm has another already, a rotation was cut short and only the storing is left.
    let rotates = is_due && stored.as_ref().is_none_or(|stored| *stored == secret);
    if rotates {
        slot.save(managed.visit, content("trial"), Mode::DryRun).await?;
        let purge = json!({"attrs": {"oauth2_rs_basic_secret": []}});
        operator.write::<()>(Method::PATCH, &format!("/v1/oauth2/{id}"), Some(purge)).await?;
        secret = operator.read(&path).await?;
    }
    slot.save(managed.visit, content(&secret), Mode::Real).await?;
    managed.note_audit(SECRET, &secret);
    if rotates {
        managed.announce_rotation(&slot.name).await;
    }
    Ok(())
}

async fn keep_image(managed: &mut Managed<'_, '_>, spec: &OAuth2ClientSpec) -> Result<(), Failure> {
    let Some(url) = spec.image.as_ref().map(|image| &image.url) else {
        managed.visit.report.status.image = None;
        return Ok(());
    };
    let uploaded = managed.visit.report.status.image.as_ref();
    let Some(image) = managed.visit.hub.settings.images.wanted(url, uploaded, managed.entry.first("image"))? else {
        return Ok(());
    };
    let request = kaniward_certs::sha256(&image.bytes);
    managed.visit.memo.refusals.check(IMAGE, &request)?;
    let outcome = managed
        .directory
        .connection
        .operator
        .upload(&format!("/v1/oauth2/{}/_image", managed.entry.name()), &image)
        .await;
    managed.visit.memo.refusals.note(IMAGE, &request, outcome.map_err(Failure::from))?;
    managed.refresh().await?;
    managed.visit.report.status.image = Some(images::uploaded(url, &image, managed.entry.first("image")));
    Ok(())
}
