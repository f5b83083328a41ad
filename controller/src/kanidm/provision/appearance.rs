//! The name and logo on Kanidm's pages.

use kaniward_api::kanidm::ImageStatus;
use kaniward_certs::sha256;
use kaniward_client::kanidm::domain;
use kaniward_directory::Attribute;

use crate::{
    connection::Session,
    kanidm::context::Pass,
    runtime::{backoff::Refusals, failure::Failure, images},
};

const NAME_STEP: &str = "display name";
const LOGO_STEP: &str = "logo";

/// `uploaded` is the logo that we last uploaded, which status remembers.
pub async fn ensure(
    pass: Pass<'_>,
    operator: &Session,
    uploaded: &mut Option<ImageStatus>,
    refusals: &mut Refusals,
) -> Result<(), Failure> {
    let wanted = pass.kanidm.spec.domain_appearance.clone().unwrap_or_default();
    if wanted.display_name.is_none() && wanted.image.is_none() && uploaded.is_none() {
        return Ok(());
    }
    let entry = operator.query(domain::entry()).await?;
    if let Some(name) = wanted.display_name.filter(|name| !entry.has(Attribute::DomainDisplayName, name)) {
        refusals.check(NAME_STEP, &name)?;
        let outcome = operator.execute(domain::set_display_name(&name)).await;
        refusals.note(NAME_STEP, &name, outcome.map_err(Failure::from))?;
    }
    let Some(url) = wanted.image.map(|image| image.url) else {
        // Our logo goes with its field. One that someone else put there is left alone.
        if uploaded.as_ref().is_some_and(|ours| entry.has(Attribute::Image, &ours.stored_hash)) {
            operator.execute(domain::delete_logo()).await?;
        }
        *uploaded = None;
        return Ok(());
    };
    if let Some(image) = pass.context.settings.images.wanted(&url, uploaded.as_ref(), entry.first(Attribute::Image))? {
        let request = sha256(&image.bytes);
        refusals.check(LOGO_STEP, &request)?;
        let outcome = operator.execute(domain::upload_logo(&image)).await;
        refusals.note(LOGO_STEP, &request, outcome.map_err(Failure::from))?;
        let entry = operator.query(domain::entry()).await?;
        *uploaded = Some(images::uploaded(&url, &image, entry.first(Attribute::Image)));
    }
    Ok(())
}
