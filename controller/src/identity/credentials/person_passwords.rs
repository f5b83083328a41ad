//! A person's primary and POSIX passwords, from Secrets that the user supplies.

use k8s_openapi::api::core::v1::Secret;
use kaniward_api::identity::{PersonSpec, SecretKeyRef, record::Record};
use kaniward_client::kanidm::persons::{self, Forbidden};
use kaniward_directory::Attribute;
use kube::runtime::events::EventType;
use secrecy::{ExposeSecret, SecretString};

use super::step;
use crate::{
    connection::Session,
    identity::{managed::Managed, secrets::store, triggers::Trigger},
    runtime::{conditions::Blocker, failure::Failure, secrets},
};

pub async fn maintain(managed: &mut Managed<'_>, spec: &PersonSpec) -> Result<(), Failure> {
    let passwords = [
        ("PasswordUpdated", Attribute::PrimaryCredential, &spec.password_secret_ref),
        ("PosixPasswordUpdated", Attribute::UnixPassword, &spec.posix_password_secret_ref),
    ];
    let mut is_done = true;
    for (condition, attribute, source) in passwords {
        if let Some(source) = source {
            let outcome = ensure(managed, condition, attribute, source).await;
            let outcome = step::conclude(managed, condition, outcome)?;
            is_done &= outcome.is_ok();
            managed.pass.report.note(condition, outcome);
        }
    }
    match managed.record().filter(|record| record.recovered && is_done) {
        Some(record) => managed.write_record(&Record { recovered: false, ..record }).await,
        None => Ok(()),
    }
}

async fn ensure(
    managed: &mut Managed<'_>,
    condition: &'static str,
    attribute: Attribute,
    source: &SecretKeyRef,
) -> Result<(), Failure> {
    step::begin(managed, condition)?;
    let secret = store::read(managed.pass, &source.name).await?;
    let has_password = managed.entry.first(attribute).is_some();
    let was_sent = |password: &str| managed.was_sent(attribute, password);
    let Some(password) = password_to_set(source, secret.as_ref(), has_password, was_sent)? else {
        return Ok(());
    };

    // The person may have chosen another since this one was sent, and the record that would say so is lost.
    if has_password && managed.record().is_some_and(|record| record.recovered) {
        return managed.note_sent(&[(attribute, password.expose_secret())]).await;
    }

    managed.pass.confirm().await?;
    // If an account policy refuses the password, a change of policy is the time to try again.
    managed.pass.watch([Trigger::Policy(&managed.directory.kanidm)]);
    let operator = &managed.directory.connection.operator;
    if attribute == Attribute::PrimaryCredential {
        set_primary(operator, managed.entry.uuid(), &password).await?;
    } else {
        operator.execute(persons::set_unix_password(managed.entry.uuid(), &password)).await?;
    }
    let which = if attribute == Attribute::PrimaryCredential { "password" } else { "POSIX password" };
    managed
        .pass
        .announce(EventType::Normal, "PasswordSet", &format!("Set the {which} from Secret {}", source.name))
        .await;
    managed.note_sent(&[(attribute, password.expose_secret())]).await?;
    managed.refresh().await
}

async fn set_primary(operator: &Session, person: &str, password: &SecretString) -> Result<(), Failure> {
    let (update, may_change) = operator.execute(persons::begin_update(person)).await?;
    let steps = async {
        may_change.map_err(policy_forbids)?;
        operator.execute(persons::set_password(&update, password)).await?.map_err(policy_forbids)?;
        Ok(operator.execute(persons::commit_update(&update)).await?)
    };
    let outcome = steps.await;
    if outcome.is_err() {
        // The update expires by itself if this fails too.
        operator.execute(persons::cancel_update(&update)).await.ok();
    }
    outcome
}

fn policy_forbids(Forbidden(words): Forbidden) -> Blocker {
    let message =
        format!("Account policy forbids a password alone: {words}. See credentialTypeMinimum on the person's groups");
    Blocker::new("PolicyForbids", message)
}

/// The Secret's value, if it is new or the account has no password. One that the person chose stays until then.
fn password_to_set(
    source: &SecretKeyRef,
    secret: Option<&Secret>,
    has_password: bool,
    was_sent: impl FnOnce(&str) -> bool,
) -> Result<Option<SecretString>, Blocker> {
    let key = source.key.as_deref().unwrap_or("password");
    let password = secrets::supplied(secret, key).filter(|password| !password.expose_secret().is_empty());
    let password =
        password.ok_or_else(|| Blocker::new("PasswordSecretMissing", secrets::missing(&source.name, key)))?;
    let is_in_place = has_password && was_sent(password.expose_secret());
    Ok((!is_in_place).then_some(password))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;

    use super::*;

    #[test]
    fn a_password_is_set_when_its_secret_changes_or_the_account_has_none() {
        let cases = [
            (Some("new\r\n"), true, Ok(Some("new"))),
            (Some("sent\n"), true, Ok(None)),
            (Some("sent"), false, Ok(Some("sent"))),
            (Some("\n"), true, Err("PasswordSecretMissing")),
            (None, true, Err("PasswordSecretMissing")),
        ];
        for (value, has_password, expected) in cases {
            let data = value.map(|value| [("password".to_owned(), ByteString(value.into()))].into());
            let secret = Secret { data, ..Secret::default() };
            let outcome =
                password_to_set(&SecretKeyRef::default(), Some(&secret), has_password, |value| value == "sent");
            let outcome = outcome.as_ref().map(|password| password.as_ref().map(SecretString::expose_secret));
            assert_eq!(outcome.map_err(|blocker| blocker.reason), expected, "{value:?}");
        }
    }
}
