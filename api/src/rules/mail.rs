//! What Kanidm's mail sender needs in order to start.

use url::Url;

use super::{
    checker::{Checker, POSITIVE},
    containers::check_resources,
    pod::check_placement,
    syntax,
};
use crate::{
    KanidmSpec, Rule,
    finding::quote,
    version::{MAIL_SENDER_SINCE, Minor, RELAY_URL_SINCE},
};

const FIELD: &str = "spec.mailSender";

pub(super) fn check(check: &mut Checker, spec: &KanidmSpec) {
    let Some(mail) = &spec.mail_sender else {
        return;
    };
    let at = |name: &str| format!("{FIELD}.{name}");
    let image = mail.image(spec.image());
    let is_before = |version: Minor| Minor::of_image(&image).is_some_and(|minor| minor < version);

    check.url(&at("relay"), &mail.relay, &["smtps", "smtp"]);
    let is_plain_tls = |url: Url| url.scheme() == "smtps" && url.port().is_none_or(|port| port == 465);
    if is_before(MAIL_SENDER_SINCE) {
        let problem = format!("{} has no mail sender", quote(&image));
        check.invalid(FIELD, problem, format!("Upgrade to Kanidm {MAIL_SENDER_SINCE} first"));
    } else if is_before(RELAY_URL_SINCE) && !Url::parse(&mail.relay).ok().is_none_or(is_plain_tls) {
        let problem = format!("before Kanidm {RELAY_URL_SINCE}, the mail sender always uses TLS on port 465");
        check.warn(Rule::ValueIgnored, &at("relay"), problem, "Use smtps:// and no other port");
    }

    let login = &mail.credentials_secret;
    check.syntax(&at("credentialsSecret.name"), &login.name, syntax::OBJECT_NAME);
    check.syntax(&at("credentialsSecret.usernameKey"), &login.username_key, syntax::SECRET_KEY);
    check.syntax(&at("credentialsSecret.passwordKey"), &login.password_key, syntax::SECRET_KEY);
    check.syntax(&at("fromAddress"), &mail.from_address, syntax::SENDER_ADDRESS);
    check.syntax(&at("replyToAddress"), &mail.reply_to_address, syntax::SENDER_ADDRESS);
    check.range(&at("queuePollIntervalSeconds"), mail.queue_poll_interval_seconds, POSITIVE);
    check.range(&at("connectTimeoutSeconds"), mail.connect_timeout_seconds, POSITIVE);
    check.syntax(&at("image"), &mail.image, syntax::IMAGE);
    check.key_ref(&at("caBundleRef"), mail.ca_bundle_ref.as_ref());
    check.pod_metadata(&at("podMetadata"), mail.pod_metadata.as_ref());
    check_resources(check, &at("resources"), mail.resources.as_ref());
    check_placement(check, FIELD, mail.node_selector.as_ref(), mail.affinity.as_ref(), mail.tolerations.as_ref());
}
