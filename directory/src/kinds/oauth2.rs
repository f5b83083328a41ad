//! What an OAuth2 client asks of its entry.

use kaniward_api::identity::{Claim, OAuth2ClientSpec, ScopeMapping, bare_name};
use url::Url;

use crate::{
    desired::{Desired, Grants, Requirement, Section},
    entry::Map,
    schema::{
        Attribute::{
            AllowLocalhostRedirect, ConsentPrompt, Description, DisablePkce, DisplayName, LandingUrl, LegacyCrypto,
            Name, PreferShortUsername, RedirectUrl, RefreshTokenExpiry, StrictRedirectUrl,
        },
        Class,
    },
};

pub fn client(name: &str, spec: &OAuth2ClientSpec) -> Desired {
    let flag = |condition, attribute, value: Option<bool>, default| {
        Section::of(condition, [value.map(|value| Requirement::Flag { attribute, value, default })])
    };
    let attributes = [
        Requirement::text(Name, Some(name)),
        Requirement::text(DisplayName, Some(&spec.displayname)),
        Requirement::text(LandingUrl, Some(normalized(&spec.origin))),
    ];
    let redirects = Requirement::Values(RedirectUrl, spec.redirect_url.iter().map(|url| normalized(url)).collect());
    // Kanidm lets only a confidential client skip the consent page.
    let asks_consent = spec.disable_consent_prompt.map(|disable| !disable || spec.is_public());
    let sections = [
        Section::of("Updated", attributes),
        Section::of("DescriptionUpdated", [Requirement::description(spec.description.as_ref())]),
        Section::of("RefreshTokenExpiryUpdated", [Requirement::text(RefreshTokenExpiry, spec.refresh_token_expiry)]),
        Section::of("RedirectUrlUpdated", [Some(redirects)]),
        flag("StrictRedirectUrlUpdated", StrictRedirectUrl, spec.strict_redirect_url, false),
        flag("PreferShortNameUpdated", PreferShortUsername, spec.prefer_short_username, false),
        flag("AllowLocalhostRedirectUpdated", AllowLocalhostRedirect, spec.allow_localhost_redirect, false),
        flag("DisablePkceUpdated", DisablePkce, spec.allow_insecure_client_disable_pkce, false),
        flag("LegacyCryptoUpdated", LegacyCrypto, spec.jwt_legacy_crypto_enable, false),
        flag("DisableConsentPromptUpdated", ConsentPrompt, asks_consent, true),
        Section::of("ScopeMapUpdated", [spec.scope_map.as_ref().map(|map| scopes(Map::Scopes, map))]),
        Section::of("SupScopeMapUpdated", [spec.sup_scope_map.as_ref().map(|map| scopes(Map::SupScopes, map))]),
        Section::of("ClaimMapUpdated", [spec.claim_map.as_deref().map(claims)]),
    ];
    Desired {
        classes: if spec.is_public() {
            &[Class::Object, Class::Account, Class::OAuth2Client, Class::PublicClient]
        } else {
            &[Class::Object, Class::Account, Class::OAuth2Client, Class::ConfidentialClient]
        },
        creatable: &[Description, Name, DisplayName, LandingUrl, RedirectUrl, StrictRedirectUrl],
        sections: sections.into_iter().flatten().collect(),
        class_conditions: &[],
    }
}

/// A URL as Kanidm gives it back.
fn normalized(url: &str) -> String {
    Url::parse(url).map_or_else(|_| url.to_owned(), String::from)
}

fn scopes(map: Map, mappings: &[ScopeMapping]) -> Requirement {
    Requirement::Scopes(map, grants(mappings.iter().map(|mapping| (&mapping.group, &mapping.scopes))))
}

fn claims(claims: &[Claim]) -> Requirement {
    let claim = |claim: &Claim| {
        let grants = grants(claim.values_map.iter().map(|mapping| (&mapping.group, &mapping.values)));
        (claim.name.clone(), (claim.join_strategy.unwrap_or_default(), grants))
    };
    Requirement::Claims(claims.iter().map(claim).collect())
}

/// A group without values is left out, since Kanidm does not store one.
fn grants<'a>(pairs: impl Iterator<Item = (&'a String, &'a Vec<String>)>) -> Grants {
    pairs
        .filter(|(_, values)| !values.is_empty())
        .map(|(group, values)| (bare_name(group), values.iter().cloned().collect()))
        .collect()
}
