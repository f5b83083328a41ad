//! An OAuth2 client's secret. It can be read back from Kanidm, and so is never lost.

use kaniward_api::identity::{CLIENT_ID_KEY, CLIENT_SECRET_KEY, ISSUER_URL_KEY, OAuth2ClientSpec, template};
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
    let issuer = template::issuer_url(&managed.directory.connection.origin, managed.entry.name());
    managed.pass.report.status.issuer_url = Some(issuer);
    if spec.is_public() {
        return Ok(true);
    }
    let outcome = ensure(managed, spec).await;
    let outcome = step::conclude(managed, CONDITION, outcome)?;
    let pass = &mut *managed.pass;
    let name = spec.secret_name(pass.identity.name());
    let former = pass.identity.status.secret_name.clone().filter(|former| *former != name);
    if let Some(former) = former.as_ref().filter(|_| outcome.is_ok()) {
        store::delete_if_ours(pass, former).await?;
    }
    // Until the Secret with the new name is there, the one with the old name is still the client's.
    pass.report.status.secret_name = outcome.is_ok().then_some(name).or(former);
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
    let mut secret = store::open(managed.pass, spec.secret_name(identity.name())).await?;
    let stored = content::credential(secret.stored(), CLIENT_SECRET_KEY);
    let is_due = rotation::is_due(secret.stored(), &identity, spec.secret_rotation, managed.pass.now);
    let origin = &managed.directory.connection.origin;
    let content = |value: &SecretString| content(spec, origin, client, stored.as_ref(), value);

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

/// The Secret's content with `value` as the client secret: under its own key, every alias, and in every template.
fn content(
    spec: &OAuth2ClientSpec,
    origin: &str,
    client_id: &str,
    stored: Option<&SecretString>,
    value: &SecretString,
) -> Content {
    let aliases = spec.secret_key_aliases.clone().unwrap_or_default();
    let id_keys = aliases.client_id.into_iter().flatten().chain([CLIENT_ID_KEY.to_owned()]);
    let secret_keys = aliases.client_secret.into_iter().flatten().chain([CLIENT_SECRET_KEY.to_owned()]);
    let additions = spec.secret_template.clone().unwrap_or_default();
    let variables = template::variables(origin, client_id, value.expose_secret());
    // It comes first, so that an alias of the same name keeps its meaning.
    let mut data = vec![(ISSUER_URL_KEY.to_owned(), template::issuer_url(origin, client_id).into())];
    data.extend(
        additions.data.iter().flatten().map(|(key, text)| (key.clone(), template::fill(text, &variables).into())),
    );
    data.extend(id_keys.map(|key| (key, client_id.into())));
    data.extend(secret_keys.map(|key| (key, value.clone())));
    Content {
        data,
        template: additions,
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
            let content = content(&spec, "https://idm", "app", stored.map(SecretString::from).as_ref(), &"s".into());
            let data: Vec<_> =
                content.data.iter().map(|(key, value)| format!("{key}={}", value.expose_secret())).collect();
            assert_eq!(
                (data.join(" ").as_str(), content.is_new),
                ("ISSUER_URL=https://idm/oauth2/openid/app id=app CLIENT_ID=app key=s CLIENT_SECRET=s", is_new)
            );
        }
    }
}
