//! What each kind has beyond attributes: secrets, tokens, passwords, links, locks and logos.
//!
//! Each file has the steps for one of them, then the pure functions that decide those steps, then their tests.
//! Before Kanidm replaces a credential, a dry run shows that the new one can be stored.

mod api_tokens;
mod client_secret;
mod generated_password;
mod invitation;
mod logo;
mod person_passwords;
mod reset_link;
pub mod rota;
mod soft_lock;
mod step;

use kaniward_api::{
    annotations::{FORCE_ROTATION, RESET_LINK},
    identity::Spec,
};

use super::{managed::Managed, secrets::rotation};
use crate::runtime::failure::Failure;

/// The conditions of the steps that take a field back themselves, once it has left the spec.
pub const WITHDRAWING: [&str; 2] = [api_tokens::CONDITION, logo::CONDITION];

pub async fn maintain(managed: &mut Managed<'_>, spec: &Spec) -> Result<(), Failure> {
    let request = if matches!(spec, Spec::Person(_)) { RESET_LINK } else { FORCE_ROTATION };
    if let Some(patch) = rotation::request_id_patch(&managed.pass.identity, request) {
        managed.pass.patch(patch).await?;
    }
    let is_request_met = match spec {
        Spec::Group(_) => false,
        Spec::Person(spec) => {
            person_passwords::maintain(managed, spec).await?;
            soft_lock::maintain(managed).await?;
            invitation::maintain(managed, spec).await?;
            reset_link::maintain(managed, spec).await?
        }
        Spec::OAuth2Client(spec) => {
            managed.pass.confirm().await?;
            let is_secret_done = client_secret::maintain(managed, spec).await?;
            logo::maintain(managed, spec).await?;
            is_secret_done
        }
        Spec::ServiceAccount(spec) => {
            managed.pass.confirm().await?;
            let are_tokens_done = api_tokens::maintain(managed, spec).await?;
            let is_password_done = generated_password::maintain(managed, spec).await?;
            are_tokens_done && is_password_done
        }
    };
    if is_request_met { step::remove_request(managed, request).await } else { Ok(()) }
}
