//! OAuth2 clients.

use url::Url;

use super::common::{UINT, check_description, check_rotation};
use crate::{
    Rule,
    finding::quote,
    identity::{
        CLIENT_ID_KEY, CLIENT_SECRET_KEY, OAuth2ClientSpec, ScopeMapping, bare_name, client_secret_name, template,
    },
    rules::{
        checker::{Checker, each},
        syntax,
    },
    version::{Minor, PUNCTUATED_SCOPES_SINCE},
};

const TEMPLATE_DATA: &str = "spec.secretTemplate.data";

pub(super) fn check(check: &mut Checker, name: &str, spec: &OAuth2ClientSpec, version: Option<Minor>) {
    check.syntax("spec.displayname", &spec.displayname, syntax::ONE_LINE);
    let redirects = || each("spec.redirectUrl", [&spec.redirect_url]);
    // Any scheme will do: a mobile application has its own.
    for (field, url) in redirects().chain([("spec.origin".to_owned(), &spec.origin)]) {
        if let Err(error) = Url::parse(url) {
            check.invalid(&field, format!("{} is not a URL: {error}", quote(url)), "Write it whole, from https:// on");
        }
    }
    check.unique(redirects().map(|(field, url)| (field, Url::parse(url).map_or_else(|_| url.clone(), String::from))));
    let scope = if version.is_some_and(|version| version < PUNCTUATED_SCOPES_SINCE) {
        syntax::PLAIN_SCOPE
    } else {
        syntax::SCOPE
    };
    check_scopes(check, "spec.scopeMap", spec.scope_map.as_ref(), scope);
    check_scopes(check, "spec.supScopeMap", spec.sup_scope_map.as_ref(), scope);
    check_claims(check, spec);
    check_description(check, spec.description.as_ref());
    check.range("spec.refreshTokenExpiry", spec.refresh_token_expiry, 1..=*UINT.end());
    if let Some(image) = &spec.image {
        check.url("spec.image.url", &image.url, &["https"]);
    }
    check_type(check, spec);
    check_secret(check, name, spec);
}

fn check_groups<'a>(check: &mut Checker, groups: impl Iterator<Item = (String, &'a String)>) {
    let groups: Vec<_> = groups.map(|(field, group)| (format!("{field}.group"), group)).collect();
    for (field, group) in &groups {
        if syntax::is_uuid(&bare_name(group)) {
            check.invalid(field, format!("{} is a UUID", quote(group)), "Use the group's name");
        } else {
            check.syntax(field, *group, syntax::ENTRY_REFERENCE);
        }
    }
    check.unique(groups.into_iter().map(|(field, group)| (field, bare_name(group))));
}

fn check_words(check: &mut Checker, field: &str, words: &Vec<String>, form: syntax::Syntax) {
    for (field, word) in each(field, [words]) {
        check.syntax(&field, word, form);
    }
    check.unique(each(field, [words]).map(|(field, word)| (field, word.to_lowercase())));
}

fn check_scopes(check: &mut Checker, field: &str, map: Option<&Vec<ScopeMapping>>, form: syntax::Syntax) {
    check_groups(check, each(field, map).map(|(field, mapping)| (field, &mapping.group)));
    for (field, mapping) in each(field, map) {
        check_words(check, &format!("{field}.scopes"), &mapping.scopes, form);
    }
}

fn check_claims(check: &mut Checker, spec: &OAuth2ClientSpec) {
    let claims = || each("spec.claimMap", &spec.claim_map);
    check.unique(claims().map(|(field, claim)| (format!("{field}.name"), claim.name.to_lowercase())));
    for (field, claim) in claims() {
        check.syntax(&format!("{field}.name"), &claim.name, syntax::CLAIM);
        let field = format!("{field}.valuesMap");
        let mappings = || each(&field, [&claim.values_map]);
        check_groups(check, mappings().map(|(field, mapping)| (field, &mapping.group)));
        for (field, mapping) in mappings() {
            check_words(check, &format!("{field}.values"), &mapping.values, syntax::CLAIM);
        }
    }
}

fn check_type(check: &mut Checker, spec: &OAuth2ClientSpec) {
    let (other_type, fields) = if spec.is_public() {
        let fields = vec![
            ("spec.allowInsecureClientDisablePkce", spec.allow_insecure_client_disable_pkce.is_some()),
            ("spec.secretRotation", spec.secret_rotation.is_some()),
            ("spec.secretKeyAliases", spec.secret_key_aliases.is_some()),
        ];
        ("confidential", fields)
    } else {
        ("public", vec![("spec.allowLocalhostRedirect", spec.allow_localhost_redirect.is_some())])
    };
    for (field, _) in fields.into_iter().filter(|(_, is_set)| *is_set) {
        check.deny(Rule::ClientTypeConflict, field, format!("only a {other_type} client can have it"), "Remove it");
    }
    let ignored = [
        ("spec.disableConsentPrompt", spec.disable_consent_prompt == Some(true)),
        ("spec.secretTemplate", spec.secret_template.is_some()),
        ("spec.secretName", spec.secret_name.is_some()),
    ];
    for (field, _) in ignored.into_iter().filter(|(_, is_set)| *is_set && spec.is_public()) {
        check.warn(Rule::ValueIgnored, field, "it has no effect on a public client", "Remove it");
    }
}

fn check_secret(check: &mut Checker, name: &str, spec: &OAuth2ClientSpec) {
    check.syntax("spec.secretName", &spec.secret_name, syntax::OBJECT_NAME);
    if !spec.is_public() && spec.secret_name.is_none() {
        check_secret_name(check, &client_secret_name(name));
    }
    check_rotation(check, "spec.secretRotation", spec.secret_rotation);
    if let Some(template) = &spec.secret_template {
        check.labels("spec.secretTemplate.labels", template.labels.as_ref());
        check.annotations("spec.secretTemplate.annotations", template.annotations.as_ref());
    }
    let aliases = spec.secret_key_aliases.clone().unwrap_or_default();
    let templates = spec.secret_template.iter().flat_map(|template| &template.data).flatten();
    let keys: Vec<_> = each("spec.secretKeyAliases.clientId", &aliases.client_id)
        .chain(each("spec.secretKeyAliases.clientSecret", &aliases.client_secret))
        .chain(templates.clone().map(|(key, _)| (TEMPLATE_DATA.to_owned(), key)))
        .collect();
    for (field, key) in &keys {
        check.syntax(field, *key, syntax::SECRET_KEY);
    }
    let own = [CLIENT_ID_KEY, CLIENT_SECRET_KEY].map(|key| (String::new(), key));
    check.unique(own.into_iter().chain(keys.into_iter().map(|(field, key)| (field, key.as_str()))));
    for (key, text) in templates {
        if let Some(name) = template::unknown_variables(text).next() {
            let problem = format!("{} in {} is no variable, and stays as it is", quote(name), quote(key));
            let known = template::variables("", "", "").map(|(name, _)| name).join(", ");
            check.warn(Rule::ValueIgnored, TEMPLATE_DATA, problem, format!("The variables are {known}"));
        }
    }
}

/// The name of the resource goes into that of its Secret.
fn check_secret_name(check: &mut Checker, secret: &str) {
    if secret.len() > 253 {
        let problem = "the name of its Secret would have more than 253 characters";
        check.deny(Rule::NameTooLong, "metadata.name", problem, "Shorten it");
    }
}
