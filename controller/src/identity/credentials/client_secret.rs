//! An OAuth2 client's secret. It can be read back from Kanidm, and so is never lost.

use kaniward_api::identity::{CLIENT_ID_KEY, CLIENT_SECRET_KEY, OAuth2ClientSpec, client_secret_name};
use kaniward_client::kanidm::oauth2;
use secrecy::{ExposeSecret, SecretString};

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

const CONDITION: &str = "SecretInitialized";

/// Returns whether no rotation is left undone.
pub async fn maintain(managed: &mut Managed<'_>, spec: &OAuth2ClientSpec) -> Result<bool, Failure> {
    if spec.is_public() {
        return Ok(true);
    }
    let outcome = ensure(managed, spec).await;
    let outcome = step::conclude(managed, CONDITION, outcome)?;
    let pass = &mut *managed.pass;
    pass.report.status.secret_name = outcome.is_ok().then(|| client_secret_name(pass.identity.name()));
    let conditions = [
        Some(CONDITION),
        Some("SecretKeyAliasesSynced"),
        spec.secret_rotation.map(|_| "SecretRotated"),
        spec.secret_template.as_ref().map(|_| "SecretTemplateSynced"),
    ];
    for condition in conditions.into_iter().flatten() {
        pass.report.note(condition, outcome.clone());
    }
    Ok(outcome.is_ok())
}

async fn ensure(managed: &mut Managed<'_>, spec: &OAuth2ClientSpec) -> Result<(), Failure> {
    step::begin(managed, CONDITION)?;
    let identity = managed.pass.identity.clone();
    let operator = &managed.directory.connection.operator;
    let client = managed.entry.name();
    let mut secret = store::open(managed.pass, client_secret_name(identity.name())).await?;
    let stored = content::credential(secret.stored(), CLIENT_SECRET_KEY);
    let is_due = rotation::is_due(secret.stored(), &identity, spec.secret_rotation, managed.pass.now);
    let content = |value: &SecretString| content(spec, &identity.target.entry, stored.as_ref(), value);

    if let Some(value) = &stored
        && !is_due
        && !step::needs_verifying(managed, CONDITION, value.expose_secret())
    {
        return Ok(store::save(managed.pass, &mut secret, content(value), Mode::Real).await?);
    }
    let mut current = operator.query(oauth2::secret(client)).await?;
    let resets = must_reset(stored.as_ref(), &current, is_due);
    if resets {
        store::save(managed.pass, &mut secret, content(&step::placeholder()), Mode::DryRun).await?;
        operator.execute(oauth2::reset_secret(client)).await?;
        current = operator.query(oauth2::secret(client)).await?;
    }
    store::save(managed.pass, &mut secret, content(&current), Mode::Real).await?;
    step::note_verified(managed, CONDITION, current.expose_secret());
    if resets {
        step::announce_credential(managed, secret.name(), true).await;
    }
    Ok(())
}

/// Whether Kanidm must make a new secret.
///
/// If it already has another than the stored one, a rotation was cut short and only the storing is left.
fn must_reset(stored: Option<&SecretString>, current: &SecretString, is_due: bool) -> bool {
    is_due && stored.is_none_or(|stored| stored.expose_secret() == current.expose_secret())
}

/// The Secret's content with `value` as the client secret, under its own key and every alias.
fn content(spec: &OAuth2ClientSpec, client_id: &str, stored: Option<&SecretString>, value: &SecretString) -> Content {
    let aliases = spec.secret_key_aliases.clone().unwrap_or_default();
    let id_keys = aliases.client_id.into_iter().flatten().chain([CLIENT_ID_KEY.to_owned()]);
    let secret_keys = aliases.client_secret.into_iter().flatten().chain([CLIENT_SECRET_KEY.to_owned()]);
    Content {
        data: id_keys.map(|key| (key, client_id.into())).chain(secret_keys.map(|key| (key, value.clone()))).collect(),
        template: spec.secret_template.clone().unwrap_or_default(),
        rotation: spec.secret_rotation,
        is_new: stored.map(SecretString::expose_secret) != Some(value.expose_secret()),
        ..Content::default()
    }
}

#[cfg(test)]
mod tests {
    use kaniward_api::identity::SecretKeyAliases;

    use super::*;

    #[test]
    fn a_rotation_resets_the_secret_once_even_if_it_is_cut_short() {
        let cases = [
            (Some("current"), true, true),
            (None, true, true),
            (Some("older"), true, false),
            (Some("current"), false, false),
            (None, false, false),
        ];
        for (stored, is_due, expected) in cases {
            let resets = must_reset(stored.map(SecretString::from).as_ref(), &"current".into(), is_due);
            assert_eq!(resets, expected, "{stored:?} {is_due}");
        }
    }

    #[test]
    fn aliases_repeat_their_keys_and_only_another_value_is_new() {
        let aliases = SecretKeyAliases { client_id: Some(vec!["id".into()]), client_secret: Some(vec!["key".into()]) };
        let spec = OAuth2ClientSpec { secret_key_aliases: Some(aliases), ..OAuth2ClientSpec::default() };
        for (stored, is_new) in [(None, true), (Some("old"), true), (Some("s"), false)] {
            let content = content(&spec, "app", stored.map(SecretString::from).as_ref(), &"s".into());
            let data: Vec<_> =
                content.data.iter().map(|(key, value)| format!("{key}={}", value.expose_secret())).collect();
            assert_eq!(
                (data.join(" ").as_str(), content.is_new),
                ("id=app CLIENT_ID=app key=s CLIENT_SECRET=s", is_new)
            );
        }
    }
}
