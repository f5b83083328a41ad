//! The name and logo on Kanidm's pages.

use kaniward_api::kanidm::ImageStatus;
use kaniward_certs::sha256;
use kaniward_client::{Method, kanidm::Entry};
use serde_json::json;

use super::Pass;
use crate::{
    connection::Session,
    runtime::{Error, backoff::Refusals, conditions::Blocker, failure::Failure, images},
};

const NAME: &str = "domain_display_name";
const LOGO: &str = "/v1/domain/_image";

#[derive(Default)]
pub struct Appearance {
    pub blocker: Option<Blocker>,
    /// The logo that we last uploaded.
    pub image: Option<ImageStatus>,
}

async fn domain(operator: &Session) -> Result<Entry, Error> {
    Ok(operator.read::<Vec<Entry>>("/v1/domain").await?.pop().unwrap_or_default())
}

pub async fn maintain(
    pass: &Pass<'_>,
    operator: &Session,
    uploaded: &mut Option<ImageStatus>,
    refusals: &mut Refusals,
) -> Result<(), Failure> {
    let wanted = pass.kanidm.spec.domain_appearance.clone().unwrap_or_default();
    if wanted.display_name.is_none() && wanted.image.is_none() && uploaded.is_none() {
        return Ok(());
    }
    let entry = domain(operator).await?;
    if let Some(name) = wanted.display_name.filter(|name| !entry.has(NAME, name)) {
        refusals.check(NAME, &name)?;
        let outcome = operator.write::<()>(Method::PUT, &format!("/v1/domain/_attr/{NAME}"), Some(json!([name]))).await;
        refusals.note(NAME, &name, outcome.map_err(Failure::from))?;
    }
    let Some(url) = wanted.image.map(|image| image.url) else {
        // Our logo goes with its field. One that someone else put there is left alone.
        if uploaded.as_ref().is_some_and(|ours| entry.has("image", &ours.stored_hash)) {
            operator.delete(LOGO).await?;
        }
        *uploaded = None;
        return Ok(());
    };
    if let Some(image) = pass.settings.images.wanted(&url, uploaded.as_ref(), entry.first("image"))? {
        refusals.check(LOGO, &sha256(&image.bytes))?;
        refusals.note(LOGO, &sha256(&image.bytes), operator.upload(LOGO, &image).await.map_err(Failure::from))?;
        *uploaded = Some(images::uploaded(&url, &image, domain(operator).await?.first("image")));
    }
    Ok(())
}
