//! How an entry differs from an earlier state, in the words of its spec. No credential is ever among that.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::Serialize;
use serde_json::json;

use crate::{
    entry::{Entry, Map},
    schema::{Attribute, Class},
};

/// How many values of one field are shown.
const MAX_SHOWN: usize = 20;

/// The field of a spec for each attribute that one can set.
const FIELDS: [(Attribute, &str); 29] = [
    (Attribute::Name, "name"),
    (Attribute::DisplayName, "displayname"),
    (Attribute::Description, "description"),
    (Attribute::LegalName, "legalname"),
    (Attribute::Mail, "mail"),
    (Attribute::ManagedBy, "entryManagedBy"),
    (Attribute::Member, "members"),
    (Attribute::GidNumber, "gidnumber"),
    (Attribute::LoginShell, "loginshell"),
    (Attribute::ValidFrom, "accountValidFrom"),
    (Attribute::Expire, "accountExpire"),
    (Attribute::SshKeys, "sshPublicKeys"),
    (Attribute::AuthSessionExpiry, "authSessionExpiry"),
    (Attribute::PrivilegeExpiry, "privilegeExpiry"),
    (Attribute::CredentialTypeMinimum, "credentialTypeMinimum"),
    (Attribute::PasswordMinimumLength, "passwordMinimumLength"),
    (Attribute::LimitSearchMaxResults, "limitSearchMaxResults"),
    (Attribute::LimitSearchMaxFilterTest, "limitSearchMaxFilterTest"),
    (Attribute::AllowPrimaryCredFallback, "allowPrimaryCredFallback"),
    (Attribute::AttestationCaList, "webauthnAttestationCaList"),
    (Attribute::LandingUrl, "origin"),
    (Attribute::RedirectUrl, "redirectUrl"),
    (Attribute::StrictRedirectUrl, "strictRedirectUrl"),
    (Attribute::PreferShortUsername, "preferShortUsername"),
    (Attribute::AllowLocalhostRedirect, "allowLocalhostRedirect"),
    (Attribute::DisablePkce, "allowInsecureClientDisablePkce"),
    (Attribute::LegacyCrypto, "jwtLegacyCryptoEnable"),
    (Attribute::ConsentPrompt, "consentPrompt"),
    (Attribute::RefreshTokenExpiry, "refreshTokenExpiry"),
];

const CLASSES: [(Class, &str); 3] = [
    (Class::PosixAccount, "posixAttributes"),
    (Class::PosixGroup, "posixAttributes"),
    (Class::AccountPolicy, "accountPolicy"),
];

/// What has changed in one field.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Difference {
    /// Its name in a spec, such as `members` or `scopeMap[staff]`.
    pub field: String,
    /// The values that it had, and no longer has.
    pub removed: Vec<String>,
    /// Its new values.
    pub added: Vec<String>,
}

impl Attribute {
    /// Its name in a spec, if a spec can set it.
    pub fn field(self) -> Option<&'static str> {
        FIELDS.iter().find(|(attribute, _)| *attribute == self).map(|(_, field)| *field)
    }
}

impl Difference {
    /// Whether it takes away a membership, a manager, a scope, a claim or a key, or sets when an account ends.
    pub fn revokes(&self) -> bool {
        let grants = ["members", "entryManagedBy", "scopeMap", "supScopeMap", "claimMap", "sshPublicKeys"];
        let is_grant = grants.iter().any(|field| self.field.starts_with(field));
        (is_grant && !self.removed.is_empty())
            || (["accountExpire", "disabled"].contains(&self.field.as_str()) && !self.added.is_empty())
    }
}

/// Such as `members: removed "eve", added "ada", "bob"` or `displayname: "Ada" → "Ada King"`.
impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |values: &[String]| some_of(values.iter().map(|value| format!("{value:?}")), MAX_SHOWN);
        let field = &self.field;
        match (&self.removed[..], &self.added[..]) {
            ([old], [new]) if Some(field.as_str()) != Attribute::Member.field() => {
                write!(f, "{field}: {old:?} → {new:?}")
            }
            ([], added) => write!(f, "{field}: added {}", list(added)),
            (removed, []) => write!(f, "{field}: removed {}", list(removed)),
            (removed, added) => write!(f, "{field}: removed {}, added {}", list(removed), list(added)),
        }
    }
}

/// The first of some names, and how many more there are.
pub fn some_of(names: impl ExactSizeIterator<Item = impl fmt::Display>, limit: usize) -> String {
    let more = names.len().saturating_sub(limit);
    let shown = names.take(limit).map(|name| name.to_string()).collect::<Vec<_>>().join(", ");
    if more == 0 { shown } else { format!("{shown} and {more} more") }
}

/// Each field in which two states of an entry differ.
pub fn differences(before: &Entry, after: &Entry) -> Vec<Difference> {
    let old = fields(before);
    let new = fields(after);
    let none = BTreeSet::new();
    let compare = |field: &String| {
        let old = old.get(field).unwrap_or(&none);
        let new = new.get(field).unwrap_or(&none);
        (old != new).then(|| Difference {
            field: field.clone(),
            removed: old.difference(new).cloned().collect(),
            added: new.difference(old).cloned().collect(),
        })
    };
    let mut found: Vec<_> =
        old.keys().chain(new.keys()).collect::<BTreeSet<_>>().into_iter().filter_map(compare).collect();
    // The order of addresses matters only for the first, which would otherwise seem unchanged.
    if let Some((was, is)) = before.first(Attribute::Mail).zip(after.first(Attribute::Mail))
        && was != is
        && after.all(Attribute::Mail).len() > 1
    {
        found.push(Difference {
            field: "mail[0]".to_owned(),
            removed: vec![was.to_owned()],
            added: vec![is.to_owned()],
        });
    }
    found
}

fn fields(entry: &Entry) -> BTreeMap<String, BTreeSet<String>> {
    let mut fields = BTreeMap::new();
    for (attribute, field) in FIELDS.into_iter().filter(|(attribute, _)| entry.first(*attribute).is_some()) {
        let values = match attribute {
            Attribute::Description if entry.description().is_none() => continue,
            Attribute::Expire if entry.is_disabled() => {
                fields.insert("disabled".to_owned(), [true.to_string()].into());
                continue;
            }
            Attribute::Member | Attribute::ManagedBy => entry.names(attribute).map(str::to_owned).collect(),
            Attribute::ValidFrom | Attribute::Expire => entry.time(attribute).iter().map(ToString::to_string).collect(),
            _ => entry.all(attribute).map(str::to_owned).collect(),
        };
        fields.insert(field.to_owned(), values);
    }
    for (_, field) in CLASSES.into_iter().filter(|(class, _)| entry.is(*class)) {
        fields.insert(field.to_owned(), ["enabled".to_owned()].into());
    }
    for mapping in entry.mappings() {
        let field = match &mapping.map {
            Map::Scopes => format!("scopeMap[{}]", mapping.group),
            Map::SupScopes => format!("supScopeMap[{}]", mapping.group),
            Map::Claim(claim) => {
                let join = json!(mapping.join).as_str().map(str::to_owned);
                fields.insert(format!("joinStrategy[{claim}]"), join.into_iter().collect());
                format!("claimMap[{claim}][{}]", mapping.group)
            }
        };
        fields.insert(field, mapping.values.iter().cloned().collect());
    }
    fields
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::change::Change;

    #[test]
    fn a_change_reads_as_its_spec_does_and_only_a_loss_is_a_revocation() {
        let entry = Entry::default()
            .with(Attribute::Member, &["ada@idm.example.com", "eve@idm.example.com"])
            .with(Attribute::Mail, &["a@b.example", "c@b.example"])
            .with(Attribute::DisplayName, &["Ada"])
            .changed(&[Change::SetMapping(Map::Scopes, "staff".into(), ["openid".into(), "admin".into()].into())]);
        let replace =
            |attribute, values: &[&str]| Change::Replace(attribute, values.iter().map(|&v| v.into()).collect());
        let cases = [
            (Change::Remove(Attribute::Member, "eve".into()), r#"members: removed "eve""#, true),
            (Change::Add(Attribute::Member, "bob".into()), r#"members: added "bob""#, false),
            (replace(Attribute::DisplayName, &["A\n\u{1b}"]), r#"displayname: "Ada" → "A\n\u{1b}""#, false),
            (
                replace(Attribute::Mail, &["c@b.example", "a@b.example"]),
                r#"mail[0]: "a@b.example" → "c@b.example""#,
                false,
            ),
            (
                Change::SetMapping(Map::Scopes, "staff".into(), ["openid".into()].into()),
                r#"scopeMap[staff]: removed "admin""#,
                true,
            ),
            (
                replace(Attribute::Expire, &["2030-01-01T01:00:00+01:00"]),
                r#"accountExpire: added "2030-01-01T00:00:00Z""#,
                true,
            ),
        ];
        for (change, text, revokes) in cases {
            let found = differences(&entry, &entry.clone().changed(&[change]));
            let found: Vec<_> = found.iter().map(|each| (each.to_string(), each.revokes())).collect();
            assert_eq!(found, [(text.to_owned(), revokes)]);
        }
        let with_credential = entry.clone().with(Attribute::PrimaryCredential, &["primary"]);
        assert_eq!(differences(&entry, &with_credential), []);
    }
}
