//! How Kanidm spells attributes, classes and entries.

use std::collections::BTreeMap;

use kaniward_api::identity::{JoinStrategy, bare_name};
use kaniward_directory::{Attribute, Class, Entry, Map, Mapping};
use serde::Deserialize;
use serde_json::{Value, json};

/// The attribute that lists an entry's classes.
pub const CLASS: &str = "class";

/// Makes both directions from one table, in which the compiler demands a row for every variant.
macro_rules! names {
    ($(#[$doc:meta])* $type:ident, $name_of:ident, $named:ident, { $($variant:ident = $name:literal,)* }) => {
        $(#[$doc])*
        pub fn $name_of(value: $type) -> &'static str {
            match value {
                $($type::$variant => $name,)*
            }
        }

        fn $named(name: &str) -> Option<$type> {
            match name {
                $($name => Some($type::$variant),)*
                _ => None,
            }
        }
    };
}

names!(
    /// Kanidm's name for an attribute.
    Attribute, attribute_name, attribute_named, {
    Uuid = "uuid",
    Name = "name",
    Description = "description",
    DisplayName = "displayname",
    Mail = "mail",
    ManagedBy = "entry_managed_by",
    Member = "member",
    MemberOf = "memberof",
    GidNumber = "gidnumber",
    Image = "image",
    LegalName = "legalname",
    ValidFrom = "account_valid_from",
    Expire = "account_expire",
    LoginShell = "loginshell",
    PrimaryCredential = "primary_credential",
    UnixPassword = "unix_password",
    Passkeys = "passkeys",
    AttestedPasskeys = "attested_passkeys",
    SshKeys = "ssh_publickey",
    LoginSessions = "user_auth_token_session",
    SoftLockExpire = "account_softlock_expire",
    ApiTokenIds = "api_token_session",
    AuthSessionExpiry = "authsession_expiry",
    PrivilegeExpiry = "privilege_expiry",
    CredentialTypeMinimum = "credential_type_minimum",
    PasswordMinimumLength = "auth_password_minimum_length",
    LimitSearchMaxResults = "limit_search_max_results",
    LimitSearchMaxFilterTest = "limit_search_max_filter_test",
    AllowPrimaryCredFallback = "allow_primary_cred_fallback",
    AttestationCaList = "webauthn_attestation_ca_list",
    LandingUrl = "oauth2_rs_origin_landing",
    RedirectUrl = "oauth2_rs_origin",
    StrictRedirectUrl = "oauth2_strict_redirect_uri",
    PreferShortUsername = "oauth2_prefer_short_username",
    AllowLocalhostRedirect = "oauth2_allow_localhost_redirect",
    DisablePkce = "oauth2_allow_insecure_client_disable_pkce",
    LegacyCrypto = "oauth2_jwt_legacy_crypto_enable",
    ConsentPrompt = "oauth2_consent_prompt_enable",
    RefreshTokenExpiry = "oauth2_refresh_token_expiry",
    ScopeMap = "oauth2_rs_scope_map",
    SupScopeMap = "oauth2_rs_sup_scope_map",
    ClaimMap = "oauth2_rs_claim_map",
    DomainUuid = "domain_uuid",
    DomainName = "domain_name",
    DomainDisplayName = "domain_display_name",
    LdapBaseDn = "domain_ldap_basedn",
    AllowPosixBind = "ldap_allow_unix_pw_bind",
    AllowAccountRecovery = "domain_allow_account_recovery",
    PasswordBadlist = "badlist_password",
    MailDestination = "mail_destination",
    SendAfter = "send_after",
});

names!(Class, class_name, class_named, {
    Object = "object",
    Account = "account",
    Person = "person",
    ServiceAccount = "service_account",
    PosixAccount = "posixaccount",
    Group = "group",
    PosixGroup = "posixgroup",
    AccountPolicy = "account_policy",
    OAuth2Client = "oauth2_resource_server",
    ConfidentialClient = "oauth2_resource_server_basic",
    PublicClient = "oauth2_resource_server_public",
    Message = "outbound_message",
});

/// An entry in a request, with one value for each attribute.
pub fn new_entry(attributes: &[(Attribute, &str)]) -> Value {
    let attributes: BTreeMap<_, _> = attributes.iter().map(|(key, value)| (attribute_name(*key), [value])).collect();
    json!({"attrs": attributes})
}

/// An entry in an answer. Each is converted as it is read, so that a whole directory is never in memory as text maps.
#[derive(Deserialize)]
#[serde(from = "RawEntry")]
pub struct WireEntry(pub Entry);

#[derive(Deserialize)]
struct RawEntry {
    attrs: BTreeMap<String, Box<[String]>>,
}

pub fn entries(list: Vec<WireEntry>) -> Vec<Entry> {
    list.into_iter().map(|entry| entry.0).collect()
}

impl From<RawEntry> for WireEntry {
    fn from(RawEntry { attrs: mut attributes }: RawEntry) -> Self {
        let classes: Vec<_> = attributes.remove(CLASS).iter().flatten().filter_map(|name| class_named(name)).collect();
        let known = attributes.into_iter().filter_map(|(name, values)| match attribute_named(&name)? {
            Attribute::ApiTokenIds => {
                Some((Attribute::ApiTokenIds, values.iter().map(|text| token_id(text)).collect()))
            }
            Attribute::LoginSessions => None,
            // A key without a comment ends in a space.
            Attribute::SshKeys => Some((Attribute::SshKeys, values.iter().map(|key| key.trim_end().into()).collect())),
            attribute => Some((attribute, values)),
        });
        let entry = Entry::new(&classes, known);
        let scopes = entry.all(Attribute::ScopeMap).filter_map(|text| scope_mapping(Map::Scopes, text));
        let sup_scopes = entry.all(Attribute::SupScopeMap).filter_map(|text| scope_mapping(Map::SupScopes, text));
        let claims = entry.all(Attribute::ClaimMap).filter_map(claim_mapping);
        let mappings: Vec<_> = scopes.chain(sup_scopes).chain(claims).collect();
        Self(entry.with_mappings(mappings))
    }
}

/// An entry shows each API token as its id, a colon and more.
fn token_id(text: &str) -> String {
    text.split(':').next().unwrap_or_default().to_owned()
}

/// Reads `staff@idm.example.com: {"email", "openid"}`.
fn scope_mapping(map: Map, text: &str) -> Option<Mapping> {
    let (group, scopes) = text.split_once(": ")?;
    let values = scopes.split('"').skip(1).step_by(2).map(str::to_owned).collect();
    Some(Mapping { map, group: bare_name(group), values, join: None })
}

/// Reads `roles:staff@idm.example.com:;:"admin,dev"`. The claim and its values may have colons too.
fn claim_mapping(text: &str) -> Option<Mapping> {
    let (head, values) = text.strip_suffix('"')?.split_once(":\"")?;
    let (head, separator) = head.rsplit_once(':')?;
    let (claim, group) = head.rsplit_once(':')?;
    let join = match separator {
        "," => JoinStrategy::Csv,
        " " => JoinStrategy::Ssv,
        _ => JoinStrategy::Array,
    };
    let values = values.split(',').map(str::to_owned).collect();
    Some(Mapping { map: Map::Claim(claim.to_owned()), group: bare_name(group), values, join: Some(join) })
}
