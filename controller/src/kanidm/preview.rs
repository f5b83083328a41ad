//! What a change to a Kanidm's manifest will do to its servers, from the same functions that render them. No I/O.

use std::collections::BTreeSet;

use kaniward_api::{
    Kanidm,
    annotations::{self, REFRESH, REINITIALIZE, REPLACE_VOLUME},
    kanidm::ReplicaGroup,
    names,
    rules::{check_transition, check_version},
    version::Minor,
    without_nulls,
};
use serde_json::json;

use super::render::{pod_hash, server_config};

/// What kind of thing happens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Impact {
    /// The Kanidm is deleted.
    Deletion,
    /// Its version changes.
    Upgrade,
    /// Servers are replaced or restarted.
    Restart,
    /// Data on a volume is given up.
    Volume,
    /// Anything else.
    Other,
}

type Effects = Vec<(Impact, String)>;

/// Each effect of going from `old` to `new`, in words. A Kanidm that is absent on one side is created or deleted.
pub fn preview(old: Option<&Kanidm>, new: Option<&Kanidm>) -> Effects {
    match (old.map(scaled), new.map(scaled)) {
        (Some(old), Some(new)) => changed(&old, &carried_over(&old, new)),
        (Some(old), None) => deleted(&old),
        (None, Some(new)) if new.spec.external.is_some() => {
            vec![(Impact::Other, "it is created, with no pod".to_owned())]
        }
        (None, Some(new)) => vec![(Impact::Other, format!("it is created, with {}", list(&pods(&new))))],
        (None, None) => vec![],
    }
}

fn scaled(kanidm: &Kanidm) -> Kanidm {
    Kanidm { spec: kanidm.spec.clone().scaled(), ..kanidm.clone() }
}

/// Admission keeps these values when a manifest omits them.
fn carried_over(old: &Kanidm, mut new: Kanidm) -> Kanidm {
    new.spec.image = new.spec.image.or(old.spec.image.clone());
    new.spec.origin = new.spec.origin.or(old.spec.origin.clone());
    new.spec.security_context = new.spec.security_context.or(old.spec.security_context.clone());
    new
}

fn pods_of(kanidm: &Kanidm, group: &ReplicaGroup) -> impl Iterator<Item = String> {
    (0..group.replicas).map(|ordinal| kanidm.names().pod(&group.name, ordinal))
}

fn pods(kanidm: &Kanidm) -> BTreeSet<String> {
    kanidm.spec.replica_groups.iter().flat_map(|group| pods_of(kanidm, group)).collect()
}

fn list<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    names.into_iter().map(String::as_str).collect::<Vec<_>>().join(", ")
}

/// What becomes of the data of servers that go, given the policy that applies.
fn leaving(kanidm: &Kanidm, pods: &BTreeSet<String>, policy: Option<&String>) -> (Impact, String) {
    let claims = list(&pods.iter().map(|pod| names::claim(pod)).collect::<Vec<_>>());
    match kanidm.spec.persistent_storage() {
        None => (Impact::Volume, format!("removes {}, and the data there", list(pods))),
        Some(_) if policy.is_some_and(|policy| policy == "Delete") => {
            (Impact::Volume, format!("removes {}, and deletes {claims}", list(pods)))
        }
        Some(_) => (Impact::Other, format!("removes {}, and keeps {claims}", list(pods))),
    }
}

fn deleted(old: &Kanidm) -> Effects {
    if old.spec.external.is_some() {
        return vec![(Impact::Deletion, "it is deleted, given consent. Nothing changes on its server".to_owned())];
    }
    let policy = old.spec.persistent_volume_claim_retention_policy.as_ref().and_then(|each| each.when_deleted.as_ref());
    vec![
        (Impact::Deletion, "it is deleted, given consent, and every login stops".to_owned()),
        leaving(old, &pods(old), policy),
    ]
}

fn changed(old: &Kanidm, new: &Kanidm) -> Effects {
    let mut effects = Effects::new();
    let was = without_nulls(json!(old.spec));
    let is = without_nulls(json!(new.spec));
    let running = old.spec.named_image().and_then(Minor::of_image);
    let version = running.and_then(|running| check_version(Some(running), &new.spec));
    let denials = check_transition(&was, &new.spec).into_iter().chain(version).filter(kaniward_api::Finding::is_error);
    effects.extend(denials.map(|finding| (Impact::Other, format!("admission will deny this: {finding}"))));
    if old.spec.named_image() != new.spec.named_image() {
        let from = old.spec.named_image().unwrap_or("the image that runs");
        let is_same_minor = running.is_some() && running == Minor::of_image(new.spec.image());
        let warning = if is_same_minor { "" } else { ". Only a restore undoes a change of minor version" };
        effects.push((Impact::Upgrade, format!("goes from {from} to {}{warning}", new.spec.image())));
    }
    effects.extend(disturbed(old, new));

    let added = &pods(new) - &pods(old);
    let removed = &pods(old) - &pods(new);
    if !added.is_empty() {
        effects.push((Impact::Other, format!("adds {}", list(&added))));
    }
    if !removed.is_empty() {
        let policy =
            new.spec.persistent_volume_claim_retention_policy.as_ref().and_then(|each| each.when_scaled.as_ref());
        effects.push(leaving(old, &removed, policy));
    }
    let orders = [
        (REINITIALIZE, "gives up the domain and all its entries, if that is its UUID"),
        (REPLACE_VOLUME, "gives up the volume of the claim with that uid"),
        (REFRESH, "replaces the data of the pod with that uid"),
    ];
    for (key, effect) in orders {
        if annotations::get(&new.metadata, key).is_some_and(|value| annotations::get(&old.metadata, key) != Some(value))
        {
            effects.push((Impact::Volume, format!("{key} {effect}")));
        }
    }
    let fields: BTreeSet<_> =
        [&was, &is].into_iter().filter_map(|spec| spec.as_object()).flat_map(|spec| spec.keys()).collect();
    let fields: Vec<_> = fields.into_iter().filter(|field| was[field] != is[field]).collect();
    effects.extend((!fields.is_empty()).then(|| (Impact::Other, format!("changes {} in the spec", list(fields)))));
    effects
}

/// The servers that stay, and are replaced or restarted.
fn disturbed(old: &Kanidm, new: &Kanidm) -> Effects {
    let config = |kanidm: &Kanidm, group: &ReplicaGroup| {
        server_config(&kanidm.spec, group.role.unwrap_or_default(), "", <_>::default()).ok()
    };
    let has_new_peers = pods(old) != pods(new) || old.spec.external_nodes() != new.spec.external_nodes();
    let base_dn = |kanidm: &Kanidm| kanidm.spec.domain_settings.as_ref().and_then(|own| own.ldap_base_dn.clone());
    let is_followed = base_dn(new).is_some() || new.spec.identity_policy.unwrap_or_default().withdraws();
    let has_new_base_dn = new.spec.ldap_port_name.is_some() && is_followed && base_dn(old) != base_dn(new);
    let mut replaced = BTreeSet::new();
    let mut restarted = BTreeSet::new();
    for group in &new.spec.replica_groups {
        let Some(earlier) = old.spec.replica_groups.iter().find(|each| each.name == group.name) else { continue };
        let staying = pods_of(new, group).zip(0..earlier.replicas).map(|(pod, _)| pod);
        if pod_hash(old, earlier) != pod_hash(new, group) {
            replaced.extend(staying);
        } else if has_new_peers || has_new_base_dn || config(old, earlier) != config(new, group) {
            restarted.extend(staying);
        }
    }
    let outage = if pods(old).len() == 1 { ". Logins stop meanwhile" } else { ", one at a time" };
    let replacing = match new.spec.persistent_storage() {
        Some(_) => format!("replaces {}{outage}", list(&replaced)),
        None => format!("waits to replace {}, since that would erase the data there", list(&replaced)),
    };
    let restarting = format!("restarts {} in place{outage}", list(&restarted));
    let effects = [(replaced, replacing), (restarted, restarting)];
    effects.into_iter().filter(|(pods, _)| !pods.is_empty()).map(|(_, text)| (Impact::Restart, text)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::{Impact::*, *};
    use crate::testing::{kanidm, patched};

    #[test]
    fn a_change_says_which_servers_it_disturbs_and_which_volumes_go() {
        let groups = |replicas| json!([{"name": "main", "replicas": replicas}]);
        let base = json!({"spec": {
            "image": "kanidm/server:1.10.5", "replicaGroups": groups(2), "storage": {"volumeClaimTemplate": {}},
        }});
        let deleting = json!({"whenScaled": "Delete"});
        let cases: [(Value, &[(Impact, &str)]); 7] = [
            (json!({}), &[]),
            (json!({"image": null}), &[]),
            (json!({"groupNamespaceSelector": {}}), &[(Other, "changes groupNamespaceSelector")]),
            (
                json!({"logLevel": "debug"}),
                &[(Restart, "restarts idm-main-0, idm-main-1 in place"), (Other, "logLevel")],
            ),
            (
                json!({"image": "kanidm/server:1.11.1"}),
                &[
                    (Upgrade, "Only a restore undoes"),
                    (Restart, "replaces idm-main-0, idm-main-1, one"),
                    (Other, "image"),
                ],
            ),
            (
                json!({"replicaGroups": groups(1), "persistentVolumeClaimRetentionPolicy": deleting}),
                &[
                    (Restart, "restarts idm-main-0 in"),
                    (Volume, "deletes kanidm-data-idm-main-1"),
                    (Other, "replicaGroups"),
                ],
            ),
            (
                json!({"domain": "b.example.com"}),
                &[(Other, "[domain-changed]"), (Restart, "idm-main-0"), (Other, "domain")],
            ),
        ];
        for (spec, expected) in cases {
            let effects =
                preview(Some(&kanidm(base.clone())), Some(&kanidm(patched(base.clone(), json!({"spec": spec})))));
            let matches =
                effects.iter().zip(expected).all(|(is, (impact, words))| is.0 == *impact && is.1.contains(words));
            assert!(matches && effects.len() == expected.len(), "{spec}: {effects:?}");
        }
        assert_eq!(
            preview(Some(&kanidm(base.clone())), None)[1],
            (Other, "removes idm-main-0, idm-main-1, and keeps kanidm-data-idm-main-0, kanidm-data-idm-main-1".into())
        );
    }
}
