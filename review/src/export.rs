//! A live directory as manifests that ask for exactly what is there.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use kaniward_api::{
    annotations::{ADOPT, BOOKKEEPING},
    identity::Kind,
    without_nulls,
};
use kaniward_directory::{Attribute, Class, Entry, Map, Mapping, SETTINGS, built_in};
use serde_json::{Value, json};

use crate::{directory::Directory, resource::Resource};

/// The result.
pub struct Export {
    /// A resource for each entry.
    pub manifests: Vec<Value>,
    /// What is left out, and why.
    pub notes: Vec<String>,
}

/// An entry that has a resource keeps that. Any other gets one in the Kanidm's namespace, which may take it over.
pub fn export(directory: &Directory) -> Export {
    let owners = directory.owners();
    let original = built_in::entries();
    let in_home = directory.resources.iter().filter(|resource| resource.namespace() == directory.kanidm.namespace);
    let mut used: HashSet<_> = in_home.map(|resource| (resource.kind, resource.name().to_owned())).collect();
    let mut export = Export { manifests: vec![], notes: vec![] };
    for kind in Kind::ALL {
        let entries = directory.entries.values().filter(|entry| entry.kind() == Some(kind));
        for entry in entries.filter(|entry| !directory.is_reserved(entry.name())) {
            let name = entry.name();
            if let Some(manifest) = owners.get(name).and_then(|owner| as_stored(owner)) {
                export.manifests.push(manifest);
                continue;
            }
            let mut spec = without_nulls(match kind {
                Kind::Group if entry.is_built_in() => built_in_group(directory, entry, original.get(name)),
                _ if entry.is_built_in() => continue,
                Kind::Person => account(entry, "personAttributes"),
                Kind::ServiceAccount => account(entry, "serviceAccountAttributes"),
                Kind::Group => group(entry),
                Kind::OAuth2Client => client(entry),
            });
            if entry.first(Attribute::AttestationCaList).is_some() {
                export.notes.push(format!(
                    "{name}: its account policy is left out, since Kanidm does not show its attestation CAs"
                ));
            }
            if entry.is_built_in() && spec == json!({}) {
                continue;
            }
            let resource = resource_name(name, |candidate| used.insert((kind, candidate.to_owned())));
            spec["kanidmRef"] = json!({"name": directory.kanidm.name});
            spec["kanidmName"] = json!((resource != name).then_some(name));
            let manifest = manifest(kind, &json!({"name": resource, "namespace": directory.kanidm.namespace}), spec);
            match Resource::of(&manifest).and_then(|resource| resource.spec.err()) {
                None => export.manifests.push(manifest),
                Some(_) if entry.is_mostly_hidden() => {
                    export.notes.push(format!("{name} is left out: Kanidm shows it only to its manager"));
                }
                Some(fault) => export.notes.push(format!("{name} is left out: {fault}")),
            }
        }
    }
    export
}

fn manifest(kind: Kind, metadata: &Value, spec: Value) -> Value {
    let mut manifest = json!({"apiVersion": kind.resource().api_version, "kind": kind.name(), "metadata": metadata});
    manifest["spec"] = spec;
    without_nulls(manifest)
}

/// A resource without what the cluster and Kaniward have added to it.
fn as_stored(resource: &Resource) -> Option<Value> {
    let spec = Some(resource.written_spec()).filter(Value::is_object)?;
    let mut annotations = resource.metadata.annotations.clone().unwrap_or_default();
    let is_added = |key: &str| BOOKKEEPING.contains(&key) || key == ADOPT || key.starts_with("kubectl.kubernetes.io/");
    annotations.retain(|key, _| !is_added(key));
    let metadata = json!({
        "name": resource.name(),
        "namespace": resource.namespace(),
        "labels": resource.metadata.labels,
        "annotations": (!annotations.is_empty()).then_some(annotations),
    });
    Some(manifest(resource.kind, &metadata, spec))
}

/// An entry's name as a DNS name, with a number if `take` refuses that.
fn resource_name(entry: &str, mut take: impl FnMut(&str) -> bool) -> String {
    let words: Vec<_> = entry.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let stem = words.join("-");
    let mut name = stem.clone();
    for number in 2.. {
        if take(&name) {
            break;
        }
        name = format!("{stem}-{number}");
    }
    name
}

fn list(entry: &Entry, attribute: Attribute) -> Option<Vec<String>> {
    Some(entry.to_vec(attribute)).filter(|values| !values.is_empty())
}

fn number(entry: &Entry, attribute: Attribute) -> Option<i64> {
    entry.first(attribute)?.parse().ok()
}

/// `field` is where its kind has the attributes.
fn account(entry: &Entry, field: &str) -> Value {
    let keys: BTreeMap<_, _> = entry.ssh_keys().collect();
    let attributes = json!({
        "displayname": entry.first(Attribute::DisplayName),
        "legalname": entry.first(Attribute::LegalName).filter(|_| entry.is(Class::Person)),
        "entryManagedBy": entry.names(Attribute::ManagedBy).next().filter(|_| entry.is(Class::ServiceAccount)),
        "mail": list(entry, Attribute::Mail),
        "accountValidFrom": entry.time(Attribute::ValidFrom),
        "accountExpire": entry.time(Attribute::Expire).filter(|_| !entry.is_disabled()),
    });
    json!({
        field: attributes,
        "posixAttributes": posix(entry),
        "disabled": entry.is_disabled().then_some(true),
        "sshPublicKeys": (!keys.is_empty()).then_some(keys),
    })
}

fn posix(entry: &Entry) -> Option<Value> {
    let attributes =
        json!({"gidnumber": number(entry, Attribute::GidNumber), "loginshell": entry.first(Attribute::LoginShell)});
    (entry.is(Class::PosixAccount) || entry.is(Class::PosixGroup)).then_some(attributes)
}

fn group(entry: &Entry) -> Value {
    json!({
        "description": entry.description(),
        "members": entry.names(Attribute::Member).collect::<BTreeSet<_>>(),
        "entryManagedBy": entry.names(Attribute::ManagedBy).next(),
        "mail": list(entry, Attribute::Mail),
        "posixAttributes": posix(entry),
        "accountPolicy": policy(entry),
    })
}

/// Only what differs from how Kanidm made it.
fn built_in_group(directory: &Directory, entry: &Entry, original: Option<&Entry>) -> Value {
    let members = |entry: &Entry| -> BTreeSet<_> {
        entry.names(Attribute::Member).filter(|name| !directory.is_kaniwards(name)).map(str::to_owned).collect()
    };
    json!({
        "members": Some(members(entry)).filter(|own| *own != original.map(members).unwrap_or_default()),
        "posixAttributes": posix(entry),
        "accountPolicy": policy(entry).filter(|own| Some(own) != original.and_then(policy).as_ref()),
    })
}

/// A policy in a spec replaces the whole of the entry's, so one that cannot be read whole is left out.
fn policy(entry: &Entry) -> Option<Value> {
    let setting = |attribute: Attribute| {
        let text = entry.first(attribute)?;
        Some((attribute.field()?, text.parse().unwrap_or_else(|_| json!(text))))
    };
    let is_whole = entry.is(Class::AccountPolicy) && entry.first(Attribute::AttestationCaList).is_none();
    is_whole.then(|| SETTINGS.iter().filter_map(|each| setting(each.attribute)).collect::<Value>())
}

fn client(entry: &Entry) -> Value {
    let is = |attribute, value: bool| entry.has(attribute, &value.to_string()).then_some(true);
    let scopes = |map: Map| -> Vec<_> {
        let own = entry.mappings().iter().filter(|mapping| mapping.map == map);
        own.map(|mapping| json!({"group": mapping.group, "scopes": mapping.values})).collect()
    };
    let mut claims: BTreeMap<_, Vec<&Mapping>> = BTreeMap::new();
    for mapping in entry.mappings() {
        if let Map::Claim(name) = &mapping.map {
            claims.entry(name).or_default().push(mapping);
        }
    }
    let claim = |(name, mappings): (&String, Vec<&Mapping>)| {
        let values: Vec<_> = mappings.iter().map(|each| json!({"group": each.group, "values": each.values})).collect();
        json!({"name": name, "joinStrategy": mappings[0].join, "valuesMap": values})
    };
    json!({
        "displayname": entry.first(Attribute::DisplayName),
        "description": entry.description(),
        "refreshTokenExpiry": number(entry, Attribute::RefreshTokenExpiry),
        "origin": entry.first(Attribute::LandingUrl),
        "redirectUrl": entry.to_vec(Attribute::RedirectUrl),
        "public": entry.is(Class::PublicClient).then_some(true),
        "scopeMap": scopes(Map::Scopes),
        "supScopeMap": scopes(Map::SupScopes),
        "claimMap": claims.into_iter().map(claim).collect::<Vec<_>>(),
        "strictRedirectUrl": entry.has(Attribute::StrictRedirectUrl, "true"),
        "preferShortUsername": is(Attribute::PreferShortUsername, true),
        "allowLocalhostRedirect": is(Attribute::AllowLocalhostRedirect, true),
        "allowInsecureClientDisablePkce": is(Attribute::DisablePkce, true),
        "jwtLegacyCryptoEnable": is(Attribute::LegacyCrypto, true),
        "disableConsentPrompt": is(Attribute::ConsentPrompt, false),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Tenants, plan,
        testing::{self, NOW, SOON, live, manifests, person},
    };

    #[test]
    fn an_export_asks_for_what_is_there_and_for_no_built_in_entry_that_is_untouched() {
        let claims = json!([{"name": "role", "joinStrategy": "csv", "valuesMap": [{"group": "a_b", "values": ["x"]}]}]);
        let mut made = vec![
            person(
                "ada",
                &json!({"personAttributes": {"mail": ["z@a.example", "a@a.example"], "accountExpire": SOON}, "posixAttributes": {"gidnumber": 2000}, "sshPublicKeys": {"laptop": "ssh-ed25519 AAAA1"}}),
            ),
            testing::group(
                "a-b",
                &[],
                &json!({"accountPolicy": {"privilegeExpiry": 60, "allowPrimaryCredFallback": true}}),
            ),
            testing::group("a_b", &["ada", "a-b"], &json!({"entryManagedBy": "ada", "description": "B"})),
            testing::group("idm_service_desk", &["ada"], &json!({})),
            testing::client(
                "wiki",
                &[("a_b", "openid")],
                &json!({"claimMap": claims, "disableConsentPrompt": true, "refreshTokenExpiry": 60}),
            ),
            person("eve", &json!({"disabled": true})),
        ];
        made[2]["metadata"]["name"] = json!("other");
        let directory = live(&made, &[]);
        let Export { manifests: exported, notes } = export(&directory);
        let names: Vec<_> = exported.iter().map(|each| each["metadata"]["name"].as_str().unwrap()).collect();
        assert_eq!((names, notes), (vec!["ada", "eve", "a-b", "a-b-2", "idm-service-desk", "wiki"], vec![]));

        let tenants = Tenants::default();
        assert!(!plan::against(&directory, manifests(&exported, &tenants), NOW).has_changes());
        assert_eq!(live(&exported, &[]).entries, directory.entries, "a new Kanidm gets the same entries from it");
    }
}
