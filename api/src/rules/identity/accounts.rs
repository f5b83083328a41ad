//! Persons and service accounts.

use super::common::{UINT, check_gid, check_mail, check_rotation};
use crate::{
    Rule,
    finding::quote,
    identity::{PersonSpec, PosixAccount, ServiceAccountSpec, password_secret_name},
    names::Map,
    rules::{
        checker::{Checker, each},
        syntax,
    },
};

pub(super) fn check_person(check: &mut Checker, spec: &PersonSpec) {
    let at = |name: &str| format!("spec.personAttributes.{name}");
    let own = &spec.person_attributes;
    check.syntax(&at("displayname"), &own.displayname, syntax::ONE_LINE);
    check.syntax(&at("legalname"), &own.legalname, syntax::ONE_LINE);
    check_mail(check, &at("mail"), own.mail.as_ref());
    check.syntax(&at("accountValidFrom"), &own.account_valid_from, syntax::TIME);
    check.syntax(&at("accountExpire"), &own.account_expire, syntax::TIME);
    check_posix(check, spec.posix_attributes.as_ref());
    check_ssh_keys(check, spec.ssh_public_keys.as_ref());
    check.range("spec.credentialsTokenTtl", spec.credentials_token_ttl, UINT);

    let posix = "spec.posixPasswordSecretRef";
    for (field, reference) in
        [("spec.passwordSecretRef", &spec.password_secret_ref), (posix, &spec.posix_password_secret_ref)]
    {
        if let Some(reference) = reference {
            check.syntax(&format!("{field}.name"), &reference.name, syntax::OBJECT_NAME);
            check.syntax(&format!("{field}.key"), &reference.key, syntax::SECRET_KEY);
        }
    }
    if spec.posix_password_secret_ref.is_some() && spec.posix_attributes.is_none() {
        check.invalid(posix, "only a POSIX account has such a password", "Add posixAttributes: {}");
    }
}

pub(super) fn check_service_account(check: &mut Checker, name: &str, spec: &ServiceAccountSpec) {
    let at = |name: &str| format!("spec.serviceAccountAttributes.{name}");
    let own = &spec.service_account_attributes;
    check.syntax(&at("displayname"), &own.displayname, syntax::ONE_LINE);
    check.syntax(&at("entryManagedBy"), &own.entry_managed_by, syntax::ENTRY_REFERENCE);
    check_mail(check, &at("mail"), own.mail.as_ref());
    check.syntax(&at("accountValidFrom"), &own.account_valid_from, syntax::TIME);
    check.syntax(&at("accountExpire"), &own.account_expire, syntax::TIME);
    check_posix(check, spec.posix_attributes.as_ref());
    check_ssh_keys(check, spec.ssh_public_keys.as_ref());
    check_rotation(check, "spec.credentialsRotation", spec.credentials_rotation);
    check_rotation(check, "spec.apiTokenRotation", spec.api_token_rotation);

    let tokens = || each("spec.apiTokens", &spec.api_tokens);
    for (field, token) in tokens() {
        // The token's label becomes a label on its Secret, which is the only thing that ties the two together.
        check.syntax(&format!("{field}.label"), &token.label, syntax::ONE_LINE);
        check.syntax(&format!("{field}.label"), &token.label, syntax::LABEL_VALUE);
        check.syntax(&format!("{field}.expiry"), &token.expiry, syntax::TIME);
        check.syntax(&format!("{field}.secretName"), &token.secret_name, syntax::OBJECT_NAME);
        if let Some(url) = token.ldap.as_ref().and_then(|ldap| ldap.url.as_ref()) {
            check.url(&format!("{field}.ldap.url"), url, &["ldaps"]);
        }
        if token.secret_name.is_none() && !syntax::OBJECT_NAME.accepts(&token.secret_name(name)) {
            let problem = format!("{} cannot name a Secret", quote(&token.secret_name(name)));
            check.invalid(&format!("{field}.secretName"), problem, "Set it, or use a short lower-case label");
        }
    }
    check.unique(tokens().map(|(field, token)| (format!("{field}.label"), token.label.to_lowercase())));
    let password = ("spec.generateCredentials".to_owned(), password_secret_name(name));
    let secrets = tokens().map(|(field, token)| (format!("{field}.secretName"), token.secret_name(name)));
    check.unique([password].into_iter().chain(secrets));

    let has_secrets = spec.generate_credentials == Some(true) || tokens().next().is_some();
    if has_secrets && name.len() > 63 {
        check.deny(
            Rule::NameTooLong,
            "metadata.name",
            "it labels its Secrets, so it has room for 63 characters",
            "Shorten it",
        );
    }
}

fn check_posix(check: &mut Checker, posix: Option<&PosixAccount>) {
    if let Some(posix) = posix {
        check_gid(check, posix.gidnumber);
        check.syntax("spec.posixAttributes.loginshell", &posix.loginshell, syntax::ONE_LINE);
    }
}

fn check_ssh_keys(check: &mut Checker, keys: Option<&Map>) {
    for (tag, key) in keys.into_iter().flatten() {
        check.syntax("spec.sshPublicKeys", tag, syntax::SSH_TAG);
        // The value is not quoted, since the usual mistake is to paste the private key.
        if !syntax::SSH_KEY.accepts(key) {
            let problem = format!("the value of {} is not an {}", quote(tag), syntax::SSH_KEY.noun);
            check.invalid("spec.sshPublicKeys", problem, syntax::SSH_KEY.remedy);
        }
    }
}
