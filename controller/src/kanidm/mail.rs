//! The mail sender's account and token, and the Secret that holds its configuration.

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kaniward_api::{
    Finding, Kanidm,
    finding::quote,
    kanidm::{MailSender, MailSenderStatus},
    rules::check_mail_sender,
};
use kaniward_certs::digest;
use kaniward_client::kanidm::{Entry, token_id};
use kube::{ResourceExt, api::DeleteParams};

use super::{
    Pass,
    children::Ownership,
    observe::{self, Observed},
    render::{self, Child, MAIL_SENDER_FILE},
    tokens,
};
use crate::{
    connection::Session,
    runtime::{Error, conditions::Blocker, failure::Failure, kube::Mode, secrets},
};

const GROUP: &str = "idm_message_senders";
const TOKEN_LABEL: &str = "kanidm-mail-sender";

fn own<'a>(kanidm: &Kanidm, observed: &'a Observed) -> Option<&'a Secret> {
    observed.mail.as_ref().filter(|secret| Ownership::of(&secret.metadata, kanidm) != Ownership::Foreign)
}

fn token(secret: Option<&Secret>) -> Option<String> {
    let settings: toml::Table = secrets::text(secret, MAIL_SENDER_FILE)?.parse().ok()?;
    settings.get("token")?.as_str().map(str::to_owned)
}

/// The Deployment, once there is a configuration for it to start with.
pub fn deployment(kanidm: &Kanidm, observed: &Observed) -> Option<Child> {
    let files = own(kanidm, observed)?.data.iter().flatten().map(|(_, ByteString(bytes))| bytes);
    Some(render::mail_deployment(kanidm, kanidm.spec.mail_sender.as_ref()?, &digest(files)))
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
        token_id: token(own(kanidm, observed)).as_deref().and_then(token_id),
        ready: is_running(observed),
    })
}

pub async fn maintain(
    pass: &Pass<'_>,
    observed: &mut Observed,
    operator: &Session,
    idm_admin: Option<&Session>,
) -> Result<(), Failure> {
    let kanidm = pass.kanidm;
    let names = pass.kanidm.names();
    let account = names.mail_sender();
    let stored = own(kanidm, observed).cloned();
    let Some(mail) = &kanidm.spec.mail_sender else {
        return Ok(retire(pass, stored, operator).await?);
    };
    let errors = check_mail_sender(&kanidm.spec).into_iter().filter(Finding::is_error);
    if let Some(blocker) = Blocker::joined("InvalidSpec", errors).or(secrets::not_ours(kanidm, observed.mail.as_ref()))
    {
        return Err(blocker.into());
    }
    let login = login(pass, mail).await?;
    let authority = observed.tls.authority.clone();
    let mut store = async |token: &str| {
        let files = render::mail_config(&kanidm.spec, mail, token, &login, authority.as_deref())?;
        let mut secret = secrets::labelled(kanidm, names.mail_sender_secret(), "mail-sender", files);
        secret.labels_mut().extend(names.mail_sender_labels());
        let secret = secrets::owned(kanidm, secret, stored.as_ref())?;
        if stored
            .as_ref()
            .is_none_or(|old| old.data != secret.data || old.owner_references() != secret.owner_references())
        {
            observed.mail = Some(pass.kube.put(&pass.kube.api(pass.namespace), &secret, Mode::Real).await?);
        }
        Ok(())
    };

    let token = token(stored.as_ref());
    let entry = match &token {
        Some(token) => operator.acting_as(token.as_str().into()).whoami().await?,
        None => None,
    };
    if entry.is_none() {
        tokens::ensure_account(pass, operator, &account, tokens::ADMINS).await?;
    }
    if !entry.as_ref().is_some_and(|entry| entry.refers("memberof", GROUP)) {
        tokens::join(operator, GROUP, &account).await?;
    }
    match token.filter(|_| entry.is_some()) {
        Some(token) => store(&token).await?,
        None => drop(tokens::replace_token(pass, idm_admin.unwrap_or(operator), &account, TOKEN_LABEL, store).await?),
    }
    Ok(())
}

async fn login(pass: &Pass<'_>, mail: &MailSender) -> Result<[String; 2], Failure> {
    let source = &mail.credentials_secret;
    let secret = observe::secret(pass, source.name.clone()).await?;
    let read = |key: Option<&str>, default| {
        let key = key.unwrap_or(default);
        let missing = || {
            Blocker::new(
                "MailSecretMissing",
                format!("Waiting for Secret {} to have the key {}", quote(&source.name), quote(key)),
            )
        };
        secrets::text(secret.as_ref(), key)
            .map(|text| text.trim_end_matches(['\r', '\n']).to_owned())
            .ok_or_else(missing)
    };
    Ok([read(source.username_key.as_deref(), "username")?, read(source.password_key.as_deref(), "password")?])
}

/// The Secret goes last, since it is what shows that there is an account to remove.
async fn retire(pass: &Pass<'_>, secret: Option<Secret>, operator: &Session) -> Result<(), Error> {
    let (Some(secret), account) = (secret, pass.kanidm.names().mail_sender()) else {
        return Ok(());
    };
    let path = format!("/v1/service_account/{account}");
    if operator.read::<Option<Entry>>(&path).await?.is_some() {
        // Kanidm protects it from deletion while it is a member.
        let members = format!("/v1/group/{GROUP}/_attr/member");
        operator.write::<()>(kaniward_client::Method::DELETE, &members, Some(serde_json::json!([account]))).await?;
        operator.delete(&path).await?;
    }
    pass.kube
        .delete(&pass.kube.api::<Secret>(pass.namespace), &secret.name_any(), secret.uid(), DeleteParams::default())
        .await
}
