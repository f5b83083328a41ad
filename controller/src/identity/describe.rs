//! What each kind asks of its entry, in Kanidm's terms. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kaniward_api::identity::{
    AccountPolicy, Claim, GroupSpec, JoinStrategy, OAuth2ClientSpec, PersonSpec, PosixAccount, ScopeMapping,
    ServiceAccountSpec, Spec, bare_name,
};
use serde_json::json;
use url::Url;

pub const MANAGER: &str = "entry_managed_by";
pub const CA_LIST: &str = "webauthn_attestation_ca_list";
pub const STRICT_REDIRECT: &str = "oauth2_strict_redirect_uri";
pub const VALID_FROM: &str = "account_valid_from";
pub const EXPIRE: &str = "account_expire";

/// The words of each group.
pub type Grants = BTreeMap<String, BTreeSet<String>>;

/// One thing that must hold. Values are in the form in which Kanidm gives them back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Want {
    Class(&'static str),
    /// Exactly these values, in any order.
    Values(&'static str, Vec<String>),
    /// Exactly these addresses, with the first as the primary one.
    Mail(Vec<String>),
    Time(&'static str, Timestamp),
    /// A switch, and what it means when it is absent.
    Flag {
        attribute: &'static str,
        value: bool,
        default: bool,
    },
    /// Exactly the entries with these names or UUIDs.
    References(&'static str, Vec<String>),
    Scopes {
        attribute: &'static str,
        route: &'static str,
        grants: Grants,
    },
    Claims(BTreeMap<String, (JoinStrategy, Grants)>),
    /// The JSON of attestation CAs. Kanidm gives back only the names of their devices.
    CaList(String),
}

impl Want {
    /// The attribute and its value as one text, for remembering what was sent where it cannot be read back.
    pub fn as_sent(&self) -> Option<(&'static str, String)> {
        match self {
            Self::Values(attribute, values) | Self::References(attribute, values) => {
                Some((attribute, values.join("\n")))
            }
            Self::Mail(addresses) => Some(("mail", addresses.join("\n"))),
            Self::Time(attribute, time) => Some((attribute, time.to_string())),
            Self::CaList(list) => Some((CA_LIST, list.clone())),
            _ => None,
        }
    }
}

/// Wants that are written together, and that one condition reports on.
#[derive(Clone, Debug)]
pub struct Aspect {
    pub condition: &'static str,
    pub wants: Vec<Want>,
    /// Whether only the entry's manager can write it.
    pub needs_manager: bool,
}

/// All that the generic reconciler knows of a kind.
#[derive(Debug)]
pub struct Description {
    /// The classes of a new entry. The last tells it from every other kind.
    pub classes: &'static [&'static str],
    /// What Kanidm allows on a new entry. With `uuid` we choose that; otherwise `description` marks it as ours.
    pub creatable: &'static [&'static str],
    pub aspects: Vec<Aspect>,
    /// Conditions that only say whether the entry has a class.
    pub markers: Vec<(&'static str, &'static str)>,
}

impl Description {
    pub fn of(name: &str, spec: &Spec) -> Self {
        let default_policy = default_policy(name);
        let name = text("name", Some(name));
        match spec {
            Spec::Person(spec) => person(name, spec),
            Spec::Group(spec) => group(name, spec, default_policy),
            Spec::OAuth2Client(spec) => client(name, spec),
            Spec::ServiceAccount(spec) => service_account(name, spec),
        }
    }

    pub fn wants(&self) -> impl Iterator<Item = &Want> {
        self.aspects.iter().flat_map(|aspect| &aspect.wants)
    }

    /// The other entries that it names.
    pub fn references(&self) -> BTreeSet<&String> {
        let mut names = BTreeSet::new();
        for want in self.wants() {
            match want {
                Want::References(_, ids) => names.extend(ids),
                Want::Scopes { grants, .. } => names.extend(grants.keys()),
                Want::Claims(claims) => names.extend(claims.values().flat_map(|(_, grants)| grants.keys())),
                _ => {}
            }
        }
        names
    }
}

/// Nothing if every field is omitted, and then there is no condition either.
fn aspect(condition: &'static str, wants: impl IntoIterator<Item = Option<Want>>) -> Option<Aspect> {
    let wants: Vec<_> = wants.into_iter().flatten().collect();
    (!wants.is_empty()).then_some(Aspect { condition, wants, needs_manager: false })
}

fn text(attribute: &'static str, value: Option<impl ToString>) -> Option<Want> {
    value.map(|value| Want::Values(attribute, vec![value.to_string()]))
}

fn time(attribute: &'static str, value: Option<&String>) -> Option<Want> {
    Some(Want::Time(attribute, value?.parse().ok()?))
}

fn references<'a>(attribute: &'static str, names: impl IntoIterator<Item = &'a String>) -> Want {
    Want::References(attribute, names.into_iter().map(|name| bare_name(name)).collect())
}

fn posix(posix: Option<&PosixAccount>) -> Option<Aspect> {
    let PosixAccount { gidnumber, loginshell } = posix?;
    let shell = loginshell.as_ref().map(|shell| shell.to_lowercase());
    aspect(
        "PosixUpdated",
        [Some(Want::Class("posixaccount")), text("gidnumber", *gidnumber), text("loginshell", shell)],
    )
}

fn person(name: Option<Want>, spec: &PersonSpec) -> Description {
    let own = &spec.person_attributes;
    let wants = [
        name,
        text("displayname", Some(&own.displayname)),
        text("legalname", own.legalname.as_ref()),
        own.mail.clone().map(Want::Mail),
        time(VALID_FROM, own.account_valid_from.as_ref()),
        time(EXPIRE, own.account_expire.as_ref()),
    ];
    Description {
        classes: &["object", "account", "person"],
        creatable: &["uuid", "name", "displayname", "mail", VALID_FROM, EXPIRE],
        aspects: [aspect("Updated", wants), posix(spec.posix_attributes.as_ref())].into_iter().flatten().collect(),
        markers: vec![("PosixInitialized", "posixaccount")],
    }
}

fn service_account(name: Option<Want>, spec: &ServiceAccountSpec) -> Description {
    let own = &spec.service_account_attributes;
    let manager = Some(references(MANAGER, [&own.entry_managed_by]));
    let validity = [time(VALID_FROM, own.account_valid_from.as_ref()), time(EXPIRE, own.account_expire.as_ref())];
    let aspects = [
        aspect(
            "Updated",
            [name, text("displayname", Some(&own.displayname)), own.mail.clone().map(Want::Mail), manager],
        ),
        aspect("Updated", validity).map(|aspect| Aspect { needs_manager: true, ..aspect }),
        posix(spec.posix_attributes.as_ref()),
    ];
    Description {
        classes: &["object", "account", "service_account"],
        creatable: &["description", "name", "displayname", "mail", MANAGER, VALID_FROM, EXPIRE],
        aspects: aspects.into_iter().flatten().collect(),
        markers: vec![("PosixInitialized", "posixaccount")],
    }
}

fn group(name: Option<Want>, spec: &GroupSpec, default_policy: PolicyValues) -> Description {
    let posix = spec.posix_attributes.as_ref();
    let aspects = [
        aspect("Updated", [name]),
        aspect("ManagedUpdated", [spec.entry_managed_by.as_ref().map(|manager| references(MANAGER, [manager]))]),
        aspect("MailUpdated", [spec.mail.clone().map(Want::Mail)]),
        aspect("MembersUpdated", [spec.members.as_ref().map(|members| references("member", members))]),
        posix.and_then(|posix| {
            aspect("PosixUpdated", [Some(Want::Class("posixgroup")), text("gidnumber", posix.gidnumber)])
        }),
        spec.account_policy.as_ref().and_then(|wanted| policy(wanted, default_policy)),
    ];
    Description {
        classes: &["object", "group"],
        creatable: &["uuid", "name", "mail", MANAGER],
        aspects: aspects.into_iter().flatten().collect(),
        markers: vec![("PosixInitialized", "posixgroup"), ("AccountPolicyEnabled", "account_policy")],
    }
}

/// Attributes of an account policy, each with its value.
type PolicyValues = &'static [(&'static str, &'static str)];

/// What Kanidm gives a built-in group. Removing such a value would leave less than Kanidm's own protection.
fn default_policy(group: &str) -> PolicyValues {
    match group {
        "idm_all_persons" => &[("credential_type_minimum", "mfa")],
        "idm_all_accounts" => &[("authsession_expiry", "86400"), ("privilege_expiry", "600")],
        _ => &[],
    }
}

fn policy(policy: &AccountPolicy, defaults: PolicyValues) -> Option<Aspect> {
    fn written(value: Option<impl ToString>) -> Option<String> {
        value.map(|value| value.to_string())
    }
    let or_default = |attribute: &'static str, value: Option<String>| {
        let default = defaults.iter().find(|(name, _)| *name == attribute).map(|(_, value)| (*value).to_owned());
        Some(Want::Values(attribute, Vec::from_iter(value.or(default))))
    };
    let wants = [
        Some(Want::Class("account_policy")),
        or_default("authsession_expiry", written(policy.auth_session_expiry)),
        or_default("privilege_expiry", written(policy.privilege_expiry)),
        or_default("credential_type_minimum", written(json!(policy.credential_type_minimum).as_str())),
        or_default("auth_password_minimum_length", written(policy.password_minimum_length)),
        or_default("limit_search_max_results", written(policy.limit_search_max_results)),
        or_default("limit_search_max_filter_test", written(policy.limit_search_max_filter_test)),
        or_default("allow_primary_cred_fallback", written(policy.allow_primary_cred_fallback)),
        Some(policy.webauthn_attestation_ca_list.clone().map_or(Want::Values(CA_LIST, vec![]), Want::CaList)),
    ];
    aspect("AccountPolicyUpdated", wants)
}

/// A group without words is one that Kanidm does not store.
fn grants<'a>(pairs: impl Iterator<Item = (&'a String, &'a Vec<String>)>) -> Grants {
    pairs
        .filter(|(_, words)| !words.is_empty())
        .map(|(group, words)| (bare_name(group), words.iter().cloned().collect()))
        .collect()
}

fn client(name: Option<Want>, spec: &OAuth2ClientSpec) -> Description {
    let url = |url: &String| Url::parse(url).map_or_else(|_| url.clone(), String::from);
    let flag = |condition, attribute, value: Option<bool>, default| {
        aspect(condition, [value.map(|value| Want::Flag { attribute, value, default })])
    };
    let scopes = |attribute, route, map: &Option<Vec<ScopeMapping>>| {
        let grants = grants(map.as_ref()?.iter().map(|mapping| (&mapping.group, &mapping.scopes)));
        Some(Want::Scopes { attribute, route, grants })
    };
    let claim = |claim: &Claim| {
        let grants = grants(claim.values_map.iter().map(|mapping| (&mapping.group, &mapping.values)));
        (claim.name.clone(), (claim.join_strategy.unwrap_or_default(), grants))
    };
    let landing = text("oauth2_rs_origin_landing", Some(url(&spec.origin)));
    // A public client always asks.
    let asks_consent = spec.disable_consent_prompt.map(|disable| !disable || spec.is_public());
    let aspects = [
        aspect("Updated", [name, text("displayname", Some(&spec.displayname)), landing]),
        aspect(
            "RedirectUrlUpdated",
            [Some(Want::Values("oauth2_rs_origin", spec.redirect_url.iter().map(url).collect()))],
        ),
        flag("StrictRedirectUrlUpdated", STRICT_REDIRECT, spec.strict_redirect_url, false),
        flag("PreferShortNameUpdated", "oauth2_prefer_short_username", spec.prefer_short_username, false),
        flag("AllowLocalhostRedirectUpdated", "oauth2_allow_localhost_redirect", spec.allow_localhost_redirect, false),
        flag(
            "DisablePkceUpdated",
            "oauth2_allow_insecure_client_disable_pkce",
            spec.allow_insecure_client_disable_pkce,
            false,
        ),
        flag("LegacyCryptoUpdated", "oauth2_jwt_legacy_crypto_enable", spec.jwt_legacy_crypto_enable, false),
        flag("DisableConsentPromptUpdated", "oauth2_consent_prompt_enable", asks_consent, true),
        aspect("ScopeMapUpdated", [scopes("oauth2_rs_scope_map", "_scopemap", &spec.scope_map)]),
        aspect("SupScopeMapUpdated", [scopes("oauth2_rs_sup_scope_map", "_sup_scopemap", &spec.sup_scope_map)]),
        aspect(
            "ClaimMapUpdated",
            [spec.claim_map.as_ref().map(|claims| Want::Claims(claims.iter().map(claim).collect()))],
        ),
    ];
    Description {
        classes: if spec.is_public() {
            &["object", "account", "oauth2_resource_server", "oauth2_resource_server_public"]
        } else {
            &["object", "account", "oauth2_resource_server", "oauth2_resource_server_basic"]
        },
        creatable: &[
            "description",
            "name",
            "displayname",
            "oauth2_rs_origin_landing",
            "oauth2_rs_origin",
            STRICT_REDIRECT,
        ],
        aspects: aspects.into_iter().flatten().collect(),
        markers: vec![],
    }
}
