//! The optional fields that leave something behind in Kanidm when a spec drops them.

use std::collections::BTreeSet;

use super::{common::PosixAccount, spec::Spec};

impl Spec {
    /// Those that it sets, each by its path below `spec`.
    ///
    /// Records store these paths, so none may change.
    pub fn optional_fields(&self) -> BTreeSet<&'static str> {
        let fields = match self {
            Self::Person(spec) => {
                let person = &spec.person_attributes;
                let own = [
                    ("personAttributes.legalname", person.legalname.is_some()),
                    ("personAttributes.mail", person.mail.is_some()),
                    ("personAttributes.accountValidFrom", person.account_valid_from.is_some()),
                    ("personAttributes.accountExpire", person.account_expire.is_some()),
                    ("sshPublicKeys", spec.ssh_public_keys.is_some()),
                ];
                [&own[..], &posix(spec.posix_attributes.as_ref())].concat()
            }
            Self::ServiceAccount(spec) => {
                let account = &spec.service_account_attributes;
                let own = [
                    ("serviceAccountAttributes.mail", account.mail.is_some()),
                    ("serviceAccountAttributes.accountValidFrom", account.account_valid_from.is_some()),
                    ("serviceAccountAttributes.accountExpire", account.account_expire.is_some()),
                    ("sshPublicKeys", spec.ssh_public_keys.is_some()),
                    ("apiTokens", spec.api_tokens.is_some()),
                    ("generateCredentials", spec.generate_credentials == Some(true)),
                ];
                [&own[..], &posix(spec.posix_attributes.as_ref())].concat()
            }
            Self::Group(spec) => vec![
                ("description", spec.description.is_some()),
                ("entryManagedBy", spec.entry_managed_by.is_some()),
                ("members", spec.members.is_some()),
                ("mail", spec.mail.is_some()),
                ("accountPolicy", spec.account_policy.is_some()),
                ("posixAttributes.gidnumber", spec.posix_attributes.iter().any(|posix| posix.gidnumber.is_some())),
            ],
            Self::OAuth2Client(spec) => vec![
                ("description", spec.description.is_some()),
                ("scopeMap", spec.scope_map.is_some()),
                ("supScopeMap", spec.sup_scope_map.is_some()),
                ("claimMap", spec.claim_map.is_some()),
                ("strictRedirectUrl", spec.strict_redirect_url.is_some()),
                ("preferShortUsername", spec.prefer_short_username.is_some()),
                ("allowLocalhostRedirect", spec.allow_localhost_redirect.is_some()),
                ("allowInsecureClientDisablePkce", spec.allow_insecure_client_disable_pkce.is_some()),
                ("jwtLegacyCryptoEnable", spec.jwt_legacy_crypto_enable.is_some()),
                ("disableConsentPrompt", spec.disable_consent_prompt.is_some()),
                ("refreshTokenExpiry", spec.refresh_token_expiry.is_some()),
                ("image", spec.image.is_some()),
            ],
        };
        set(fields)
    }

    /// Those whose effect no policy takes back: Kanidm keeps an entry POSIX for good, and a person may have made a
    /// password their own.
    pub fn lasting_fields(&self) -> BTreeSet<&'static str> {
        set(match self {
            Self::Person(spec) => vec![
                ("posixAttributes", spec.posix_attributes.is_some()),
                ("passwordSecretRef", spec.password_secret_ref.is_some()),
                ("posixPasswordSecretRef", spec.posix_password_secret_ref.is_some()),
            ],
            Self::ServiceAccount(spec) => vec![("posixAttributes", spec.posix_attributes.is_some())],
            Self::Group(spec) => vec![("posixAttributes", spec.posix_attributes.is_some())],
            Self::OAuth2Client(_) => vec![],
        })
    }
}

fn posix(posix: Option<&PosixAccount>) -> [(&'static str, bool); 2] {
    [
        ("posixAttributes.gidnumber", posix.is_some_and(|posix| posix.gidnumber.is_some())),
        ("posixAttributes.loginshell", posix.is_some_and(|posix| posix.loginshell.is_some())),
    ]
}

fn set(fields: Vec<(&'static str, bool)>) -> BTreeSet<&'static str> {
    fields.into_iter().filter_map(|(path, is_set)| is_set.then_some(path)).collect()
}
