//! The mail sender's configuration and Deployment.

use kaniward_api::{
    Kanidm, KanidmSpec,
    kanidm::MailSender,
    version::{Minor, RELAY_URL_SINCE},
    without_nulls,
};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use url::Url;

use super::child::Child;
use crate::runtime::{Error, Settings};

pub const MAIL_SENDER_FILE: &str = "mail-sender.toml";
const CLIENT_FILE: &str = "client.toml";
const AUTHORITY_FILE: &str = "ca.crt";
const FOLDER: &str = "/data/config";
/// The sender quits if its user or its group is root.
const NOBODY: i64 = 65534;

/// Its files. `authority` is the CA of the server's certificate, which may be a private one.
pub fn mail_config(
    spec: &KanidmSpec,
    mail: &MailSender,
    token: &SecretString,
    [username, password]: &[SecretString; 2],
    authority: Option<&str>,
) -> Result<Vec<(&'static str, SecretString)>, Error> {
    let takes_url = Minor::of_image(&mail.image(spec.image())).is_none_or(|minor| minor >= RELAY_URL_SINCE);
    let host = Url::parse(&mail.relay).ok().and_then(|url| url.host_str().map(str::to_owned));
    let name = spec.domain_appearance.as_ref().and_then(|look| look.display_name.clone());
    let sender = json!({
        "token": token.expose_secret(),
        "schedule": schedule(mail.queue_poll_interval_seconds.unwrap_or(5)),
        "instance_display_name": name.unwrap_or_else(|| spec.domain.clone()),
        "instance_url": spec.origin(),
        "mail_from_address": mail.from_address,
        "mail_reply_to_address": mail.reply_to_address.as_ref().unwrap_or(&mail.from_address),
        "mail_relay": host.as_ref().filter(|_| !takes_url).unwrap_or(&mail.relay),
        "mail_username": username.expose_secret(),
        "mail_password": password.expose_secret(),
        "mail_connect_timeout_seconds": mail.connect_timeout_seconds.unwrap_or(15),
    });
    let authority = authority.filter(|pem| !pem.is_empty());
    let client = json!({"uri": spec.origin(), "ca_path": authority.map(|_| format!("{FOLDER}/{AUTHORITY_FILE}"))});
    let text = |value: Value| {
        toml::to_string(&without_nulls(value))
            .map(SecretString::from)
            .map_err(|error| Error::Precondition(format!("cannot write TOML: {error}")))
    };
    let mut files = vec![(MAIL_SENDER_FILE, text(sender)?), (CLIENT_FILE, text(client)?)];
    files.extend(authority.map(|pem| (AUTHORITY_FILE, pem.into())));
    Ok(files)
}

/// Cron has no step beyond its unit, so a long interval is rounded down to minutes, and ends at an hour.
fn schedule(seconds: i32) -> String {
    match seconds {
        ..60 => format!("*/{seconds} * * * * * *"),
        60..3600 => format!("0 */{} * * * * *", seconds / 60),
        _ => "0 0 * * * * *".to_owned(),
    }
}

/// `config` is a digest of its files, which it reads only at start.
pub fn mail_deployment(kanidm: &Kanidm, settings: &Settings, mail: &MailSender, config: &str) -> Child {
    let names = kanidm.names();
    let spec = &kanidm.spec;
    let mut context = spec.security_context.clone().unwrap_or_default();
    let has_assigned_user = settings.platform_assigns_users || spec.has_assigned_user();
    context.run_as_user = context.run_as_user.filter(|id| *id != 0).or((!has_assigned_user).then_some(NOBODY));
    // OpenShift leaves an assigned user in the group root, and admits any other.
    context.run_as_group = context.run_as_group.filter(|id| *id != 0).or(Some(NOBODY));
    let container = json!({
        "name": "kanidm-mail-sender",
        "image": mail.image(spec.image()),
        "imagePullPolicy": spec.image_pull_policy,
        "command": ["/sbin/kanidm-mail-sender", "-c", format!("{FOLDER}/{CLIENT_FILE}"), "-m", format!("{FOLDER}/{MAIL_SENDER_FILE}")],
        "resources": mail.resources,
        "volumeMounts": [{"name": "config", "mountPath": FOLDER, "readOnly": true}],
        "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
    });
    let pod = json!({
        "containers": [container],
        "volumes": [{"name": "config", "secret": {"secretName": names.mail_sender_secret()}}],
        "securityContext": context,
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "imagePullSecrets": spec.image_pull_secrets,
        "hostAliases": spec.host_aliases,
        "nodeSelector": mail.node_selector,
        "affinity": mail.affinity,
        "tolerations": mail.tolerations,
    });
    let labels = names.mail_sender_labels();
    let annotations = json!({"kanidm.kaniop.rs/config-hash": format!("{config:.16}")});
    let mut template = json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": pod});
    mail.pod_metadata.as_ref().or(spec.pod_metadata.as_ref()).inspect(|metadata| metadata.add_to(&mut template));
    let object = json!({"spec": {
        // Two would send each message twice.
        "replicas": 1,
        "strategy": {"type": "Recreate"},
        // It has no probe, and quits at once if it cannot start.
        "minReadySeconds": 5,
        "selector": {"matchLabels": labels},
        "template": template,
    }});
    let mut child = Child::new(kanidm, "Deployment", names.mail_sender(), object);
    child.object["metadata"]["labels"] = json!(labels);
    child
}
