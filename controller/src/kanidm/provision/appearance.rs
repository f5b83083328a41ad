//! The name and logo on Kanidm's pages.

use kaniward_api::kanidm::ImageStatus;
use kaniward_certs::sha256;
use kaniward_client::kanidm::domain;
use kaniward_directory::Attribute;

use crate::{
    connection::Session,
    kanidm::{
        context::Pass,
        plan::appearance::{self, Logo},
    },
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
    let (name, logo) = appearance::decide(&wanted, &entry, uploaded.as_ref());
    if let Some(name) = name {
        refusals.check(NAME_STEP, name)?;
        let outcome = operator.execute(domain::set_display_name(name)).await;
        refusals.note(NAME_STEP, name, outcome.map_err(Failure::from))?;
    }
    let Logo::From(url) = logo else {
        if logo == Logo::Delete {
            operator.execute(domain::delete_logo()).await?;
        }
        *uploaded = None;
        return Ok(());
    };
    if let Some(image) = pass.context.settings.images.wanted(url, uploaded.as_ref(), entry.first(Attribute::Image))? {
        let request = sha256(&image.bytes);
        refusals.check(LOGO_STEP, &request)?;
        let outcome = operator.execute(domain::upload_logo(&image)).await;
        refusals.note(LOGO_STEP, &request, outcome.map_err(Failure::from))?;
        let entry = operator.query(domain::entry()).await?;
        *uploaded = Some(images::uploaded(url, &image, entry.first(Attribute::Image)));
    }
    Ok(())
}
