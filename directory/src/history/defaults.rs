//! Kanidm's default for each optional field of a spec.

use kaniward_api::identity::AccountPolicy;

use crate::{
    desired::{Grants, Requirement},
    entry::{Entry, Map},
    kinds::account_policy,
    schema::{Attribute, Class},
};

/// What must hold of an entry that never had the field with this path.
///
/// It is nothing for members, SSH keys, API tokens and logos, which each have code of their own.
pub fn of(path: &str, entry: &Entry) -> Vec<Requirement> {
    let absent = |attribute| Requirement::Values(attribute, vec![]);
    vec![match path.rsplit('.').next().unwrap_or(path) {
        "legalname" => absent(Attribute::LegalName),
        "mail" => absent(Attribute::Mail),
        "accountValidFrom" => absent(Attribute::ValidFrom),
        "accountExpire" => absent(Attribute::Expire),
        "loginshell" => absent(Attribute::LoginShell),
        "gidnumber" => Requirement::Values(Attribute::GidNumber, Vec::from_iter(generated_id(entry))),
        "generateCredentials" => absent(Attribute::PrimaryCredential),
        "description" => absent(Attribute::Description),
        "entryManagedBy" => absent(Attribute::ManagedBy),
        "accountPolicy" => {
            let section = account_policy(entry.name(), &AccountPolicy::default());
            return section.map(|section| section.requirements).unwrap_or_default();
        }
        "scopeMap" => Requirement::Scopes(Map::Scopes, Grants::new()),
        "supScopeMap" => Requirement::Scopes(Map::SupScopes, Grants::new()),
        "claimMap" => Requirement::Claims([].into()),
        "strictRedirectUrl" => {
            Requirement::Flag { attribute: Attribute::StrictRedirectUrl, value: true, default: false }
        }
        "preferShortUsername" => absent(Attribute::PreferShortUsername),
        "allowLocalhostRedirect" => absent(Attribute::AllowLocalhostRedirect),
        "allowInsecureClientDisablePkce" => absent(Attribute::DisablePkce),
        "jwtLegacyCryptoEnable" => absent(Attribute::LegacyCrypto),
        "disableConsentPrompt" => absent(Attribute::ConsentPrompt),
        "refreshTokenExpiry" => absent(Attribute::RefreshTokenExpiry),
        _ => return vec![],
    }]
}

/// Whether only the entry's manager can see to it.
pub fn needs_manager(requirement: &Requirement, entry: &Entry) -> bool {
    use Attribute::{Expire, PrimaryCredential, ValidFrom};
    entry.is(Class::ServiceAccount)
        && matches!(requirement, Requirement::Values(Expire | ValidFrom | PrimaryCredential, _))
}

/// The POSIX id that Kanidm makes from the last 28 bits of a UUID.
fn generated_id(entry: &Entry) -> Option<String> {
    let uuid = entry.uuid();
    let bits = u32::from_str_radix(uuid.get(uuid.len().checked_sub(7)?..)?, 16).ok()?;
    Some((0x7000_0000 | bits).to_string())
}
