//! A service account's password.
//!
//! Kanidm makes it, and revokes the old one in the same step. The Secret notes the id of the password that it holds.
//! So a password that was made and never stored shows as a different id, and is made again.

use kaniward_api::identity::{ServiceAccountSpec, password_secret_name};
use kaniward_client::kanidm::service_accounts;
use kaniward_directory::Attribute;
use secrecy::SecretString;

use super::step;
use crate::{
    identity::{
        managed::Managed,
        secrets::{
            content::{self, Content},
            rotation, store,
        },
    },
    runtime::{failure::Failure, kube::Mode},
};

const CONDITION: &str = "CredentialsInitialized";
const LABEL: &str = "credential.kaniop.rs/account";
const PASSWORD_ID: &str = "kaniop.rs/credential-id";
const KEY: &str = "password";

/// Returns whether no rotation is left undone.
pub async fn maintain(managed: &mut Managed<'_>, spec: &ServiceAccountSpec) -> Result<bool, Failure> {
    let name = password_secret_name(managed.pass.identity.name());
    if spec.generate_credentials != Some(true) {
        managed.pass.report.status.credentials_secret = None;
        let stored = store::read(managed.pass, &name).await?;
        if let Some(secret) = stored.filter(|secret| content::is_ours(&secret.metadata, &managed.pass.identity)) {
            store::delete(managed.pass, &secret).await?;
        }
        return Ok(true);
    }
    let outcome = ensure(managed, spec, &name).await;
    let outcome = step::conclude(managed, CONDITION, outcome)?;
    let is_done = outcome.is_ok();
    managed.pass.report.status.credentials_secret = is_done.then_some(name);
    managed.pass.report.note(CONDITION, outcome);
    Ok(is_done)
}

async fn ensure(managed: &mut Managed<'_>, spec: &ServiceAccountSpec, name: &str) -> Result<(), Failure> {
    step::begin(managed, CONDITION)?;
    let identity = managed.pass.identity.clone();
    let account = managed.entry.clone();
    let manager = managed.directory.manager_of(&account)?;
    let mut secret = store::open(managed.pass, name.to_owned()).await?;
    let content = |password: &SecretString, id: &str, is_new| Content {
        data: vec![(KEY.to_owned(), password.clone())],
        labels: [(LABEL.to_owned(), identity.name().to_owned())].into(),
        annotations: [(PASSWORD_ID.to_owned(), id.to_owned())].into(),
        rotation: spec.credentials_rotation,
        is_new,
        ..Content::default()
    };

    let stored = content::credential(secret.stored(), KEY);
    let facts = Facts {
        noted_id: rotation::annotation(secret.stored(), PASSWORD_ID).map(str::to_owned),
        is_in_kanidm: account.first(Attribute::PrimaryCredential).is_some(),
        is_due: rotation::is_due(secret.stored(), &identity, spec.credentials_rotation, managed.pass.now),
    };
    if let Some(password) = &stored {
        let kept_id = match facts.decide(|id| step::needs_verifying(managed, CONDITION, id)) {
            Step::Keep(id) => Some(id.to_owned()),
            Step::Verify => {
                let id = manager.query(service_accounts::password_id(account.uuid())).await?;
                facts.matches(&id).then_some(id).inspect(|id| step::note_verified(managed, CONDITION, id))
            }
            Step::Generate => None,
        };
        if let Some(id) = kept_id {
            return Ok(store::save(managed.pass, &mut secret, content(password, &id, false), Mode::Real).await?);
        }
    }

    store::save(managed.pass, &mut secret, content(&step::placeholder(), step::PLACEHOLDER, true), Mode::DryRun)
        .await?;
    // If the new password is made and not stored, the next pass must find that out.
    managed.pass.memory.verified.remove(CONDITION);
    let password = manager.execute(service_accounts::generate_password(account.uuid())).await?;
    let id = manager.query(service_accounts::password_id(account.uuid())).await?;
    store::save(managed.pass, &mut secret, content(&password, &id, true), Mode::Real).await?;
    step::note_verified(managed, CONDITION, &id);
    step::announce_credential(managed, secret.name(), stored.is_some()).await;
    managed.refresh().await
}

/// What is known about a password that is in its Secret.
struct Facts {
    /// The id that the Secret notes for it.
    noted_id: Option<String>,
    /// Whether the account has any password.
    is_in_kanidm: bool,
    is_due: bool,
}

#[derive(Debug, PartialEq, Eq)]
enum Step<'a> {
    /// Keep it, under this id.
    Keep(&'a str),
    /// Ask Kanidm for the id of its password, and keep the stored one if that [matches](Facts::matches).
    Verify,
    Generate,
}

impl Facts {
    fn decide(&self, needs_verifying: impl FnOnce(&str) -> bool) -> Step<'_> {
        if !self.is_in_kanidm || self.is_due {
            return Step::Generate;
        }
        self.noted_id.as_deref().filter(|id| !needs_verifying(id)).map_or(Step::Verify, Step::Keep)
    }

    /// A Secret that notes no id is taken at its word, since trying the password could lock the account.
    fn matches(&self, id_in_kanidm: &str) -> bool {
        self.noted_id.as_ref().is_none_or(|noted| noted == id_in_kanidm)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn facts(noted_id: Option<&str>) -> Facts {
        Facts { noted_id: noted_id.map(str::to_owned), is_in_kanidm: true, is_due: false }
    }

    #[test]
    fn a_stored_password_is_replaced_unchecked_only_if_it_is_due_or_kanidm_has_none() {
        let cases = [
            (facts(Some("1")), false, Step::Keep("1")),
            (facts(Some("1")), true, Step::Verify),
            (facts(None), false, Step::Verify),
            (Facts { is_due: true, ..facts(Some("1")) }, false, Step::Generate),
            (Facts { is_in_kanidm: false, ..facts(Some("1")) }, false, Step::Generate),
        ];
        for (row, (facts, needs_verifying, expected)) in cases.into_iter().enumerate() {
            assert_eq!(facts.decide(|_| needs_verifying), expected, "row {row}");
        }
    }

    #[test]
    fn only_another_id_shows_a_stored_password_to_be_stale() {
        assert_eq!([Some("1"), None, Some("2")].map(|noted| facts(noted).matches("1")), [true, true, false]);
    }
}
