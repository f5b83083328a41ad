//! The mail sender's account and token, and the Secret that holds its configuration.

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kaniward_api::{
    Finding, Kanidm,
    identity::Purpose,
    kanidm::{MailSender, MailSenderStatus},
    radius::BundleKind,
    repository::KeyRef,
    rules::check_mail_sender,
};
use kaniward_certs::digest;
use kaniward_client::kanidm::{
    self as calls,
    builtin::{IDM_ADMINS, MESSAGE_SENDERS},
    entries, groups, token_id,
};
use kube::{ResourceExt, api::DeleteParams};
use secrecy::{ExposeSecret, SecretString};

use super::service_accounts;
use crate::{
    connection::Session,
    kanidm::{
        context::Pass,
        observe::Observed,
        plan::accounts::{self, Repair},
        render::{self, Child, MAIL_SENDER_FILE},
        secrets::{self, labelled},
    },
    runtime::{self, Error, ca_bundle, conditions::Blocker, failure::Failure},
};

const TOKEN_LABEL: &str = "kanidm-mail-sender";

fn stored_token(observed: &Observed) -> Option<SecretString> {
    let settings: toml::Table =
        runtime::secrets::credential(observed.mail.stored(), MAIL_SENDER_FILE)?.expose_secret().parse().ok()?;
    settings.get("token")?.as_str().map(SecretString::from)
}

/// The Deployment, once there is a configuration for it to start with.
pub fn deployment(pass: Pass<'_>, observed: &Observed) -> Option<Child> {
    let files = observed.mail.stored()?.data.iter().flatten().map(|(_, ByteString(bytes))| bytes);
    Some(render::mail_deployment(
        pass.kanidm,
        &pass.context.settings,
        pass.kanidm.spec.mail_sender.as_ref()?,
        &digest(files),
    ))
}

pub fn is_running(observed: &Observed) -> bool {
    observed.children.deployment().is_some_and(|deployment| {
        let status = deployment.status.unwrap_or_default();
        status.observed_generation == deployment.metadata.generation
            && [status.updated_replicas, status.available_replicas] == [Some(1); 2]
    })
}

pub fn status(kanidm: &Kanidm, observed: &Observed) -> Option<MailSenderStatus> {
    let names = kanidm.names();
    kanidm.spec.mail_sender.as_ref().map(|_| MailSenderStatus {
        service_account_name: names.mail_sender(),
        token_secret_name: names.mail_sender_secret(),
        deployment_name: names.mail_sender(),
        config_map_name: names.mail_sender_secret(),
        token_id: stored_token(observed).and_then(|token| token_id(token.expose_secret())),
        ready: is_running(observed),
    })
}

pub async fn ensure(
    pass: Pass<'_>,
    observed: &mut Observed,
    operator: &Session,
    idm_admin: Option<&Session>,
) -> Result<(), Failure> {
    let kanidm = pass.kanidm;
    let account = kanidm.names().mail_sender();
    let Some(mail) = &kanidm.spec.mail_sender else {
        return Ok(remove(pass, observed.mail.stored(), operator).await?);
    };
    let errors = check_mail_sender(&kanidm.spec).into_iter().filter(Finding::is_error);
    if let Some(blocker) = Blocker::joined("InvalidSpec", errors).or(observed.mail.not_ours().cloned()) {
        return Err(blocker.into());
    }
    let login = relay_login(mail, secrets::read(pass, &mail.credentials_secret.name).await?.as_ref())?;
    let authority = match &mail.ca_bundle_ref {
        Some(KeyRef { name, key }) => {
            Some(ca_bundle::read(&pass.context.kube, pass.namespace(), BundleKind::ConfigMap, name, key).await?)
        }
        None => observed.tls.authority.clone(),
    };
    let token = stored_token(observed);
    let entry = match &token {
        Some(token) => operator.acting_as(token.clone()).query(entries::whoami()).await?,
        None => None,
    };

    let repair = accounts::repair(entry.as_ref(), &[MESSAGE_SENDERS]);
    if repair == Repair::Everything {
        service_accounts::ensure(pass, operator, &account, IDM_ADMINS).await?;
    }
    if repair != Repair::Nothing {
        operator.execute(groups::add_member(MESSAGE_SENDERS, &account)).await?;
    }
    let mut store = async |token: &SecretString| {
        let files = render::mail_config(&kanidm.spec, mail, token, &login, authority.as_deref())?;
        let mut secret = labelled(kanidm, "mail-sender", files);
        secret.labels_mut().extend(kanidm.names().mail_sender_labels());
        if observed.mail.needs_adoption(kanidm) || observed.mail.stored().is_none_or(|old| old.data != secret.data) {
            observed.mail.write(pass, secret).await?;
        }
        Ok(())
    };
    if let Some(token) = token.filter(|_| repair != Repair::Everything) {
        store(&token).await?;
    } else {
        service_accounts::replace_token(
            pass,
            idm_admin.unwrap_or(operator),
            &account,
            (TOKEN_LABEL, Purpose::Readwrite),
            store,
        )
        .await?;
    }
    Ok(())
}

/// The user name and the password for the relay, from the user's Secret.
fn relay_login(mail: &MailSender, secret: Option<&Secret>) -> Result<[SecretString; 2], Blocker> {
    let source = &mail.credentials_secret;
    let read = |key: Option<&str>, default| {
        let key = key.unwrap_or(default);
        runtime::secrets::supplied(secret, key)
            .ok_or_else(|| Blocker::new("MailSecretMissing", runtime::secrets::missing(&source.name, key)))
    };
    Ok([read(source.username_key.as_deref(), "username")?, read(source.password_key.as_deref(), "password")?])
}

/// The Secret goes last, since it is what shows that there is an account to remove.
async fn remove(pass: Pass<'_>, secret: Option<&Secret>, operator: &Session) -> Result<(), Error> {
    let Some(secret) = secret else {
        return Ok(());
    };
    let account = pass.kanidm.names().mail_sender();
    if operator.query(calls::service_accounts::get(&account)).await?.is_some() {
        // Kanidm protects the account from deletion while it is a member.
        operator.execute(groups::remove_member(MESSAGE_SENDERS, &account)).await?;
        operator.execute(calls::service_accounts::delete(&account)).await?;
    }
    pass.api::<Secret>().delete(&secret.metadata, DeleteParams::default()).await
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::from_json;

    #[test]
    fn the_relays_login_is_read_without_line_breaks_and_a_missing_key_is_named() {
        let source = json!({"name": "relay", "passwordKey": "secret"});
        let mail = from_json(json!({"relay": "smtps://a", "fromAddress": "a@b", "credentialsSecret": source}));
        let login = |key: &str| {
            let data = json!({"username": ByteString("idm\n".into()), key: ByteString("p w\r\n".into())});
            let found = relay_login(&mail, Some(&from_json(json!({"data": data}))));
            found.map(|login| login.map(|part| part.expose_secret().to_owned())).map_err(|blocker| blocker.message)
        };
        assert_eq!(login("secret"), Ok(["idm".to_owned(), "p w".to_owned()]));
        assert_eq!(login("password"), Err(r#"Waiting for Secret "relay" to have the key "secret""#.to_owned()));
    }
}
