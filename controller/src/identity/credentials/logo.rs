//! An OAuth2 client's logo. `runtime::images` downloads it, and decides whether Kanidm needs it.

use std::time::Duration;

use kaniward_api::identity::OAuth2ClientSpec;
use kaniward_certs::sha256;
use kaniward_client::kanidm::oauth2;
use kaniward_directory::Attribute;
use kube::runtime::events::EventType;

use crate::{
    identity::managed::Managed,
    runtime::{
        failure::{Failure, unless_transient},
        images::{self, DOWNLOADING},
    },
};

pub const CONDITION: &str = "ImageUpdated";
const DOWNLOAD_POLL: Duration = Duration::from_millis(500);

pub async fn maintain(managed: &mut Managed<'_>, spec: &OAuth2ClientSpec) -> Result<(), Failure> {
    let outcome = unless_transient(ensure(managed, spec).await)?;
    if outcome.as_ref().is_err_and(|blocker| blocker.reason == DOWNLOADING) {
        managed.pass.requeue_after = Some(DOWNLOAD_POLL);
    }
    managed.pass.report.note(CONDITION, outcome);
    Ok(())
}

async fn withdraw(managed: &mut Managed<'_>) -> Result<(), Failure> {
    if managed.entry.first(Attribute::Image).is_none() || !managed.withdraws("image") {
        return Ok(());
    }
    managed.directory.connection.operator.execute(oauth2::delete_logo(managed.entry.name())).await?;
    managed.pass.announce(EventType::Normal, "LogoRemoved", "Removed the logo").await;
    managed.refresh().await
}

async fn ensure(managed: &mut Managed<'_>, spec: &OAuth2ClientSpec) -> Result<(), Failure> {
    let Some(url) = spec.image.as_ref().map(|image| &image.url) else {
        managed.pass.report.status.image = None;
        return withdraw(managed).await;
    };
    let pass = &mut *managed.pass;
    let uploaded = pass.report.status.image.as_ref();
    let Some(image) = pass.controller.settings.images.wanted(url, uploaded, managed.entry.first(Attribute::Image))?
    else {
        return Ok(());
    };
    let request = sha256(&image.bytes);
    pass.memory.refusals.check(CONDITION, &request)?;
    let outcome =
        managed.directory.connection.operator.execute(oauth2::upload_logo(managed.entry.name(), &image)).await;
    pass.memory.refusals.note(CONDITION, &request, outcome.map_err(Failure::from))?;
    pass.announce(EventType::Normal, "LogoUploaded", &format!("Uploaded the logo with the SHA-256 {request}")).await;
    managed.refresh().await?;
    managed.pass.report.status.image = Some(images::uploaded(url, &image, managed.entry.first(Attribute::Image)));
    Ok(())
}
