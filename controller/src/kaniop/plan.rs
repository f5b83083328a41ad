//! Whether what Kaniop runs can be taken over, and the pin that commits to it. No I/O.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Pod};
use kaniward_api::{
    Finding, Kanidm, KanidmSpec, annotations,
    finding::quote,
    kanidm::image_tag,
    layout::{Paths, SERVER_CONTAINER},
    names::GROUP_LABEL,
    rules::check_version,
};
use kaniward_client::agent::Database;
use kube::ResourceExt;

use crate::{
    kanidm::{
        observe::children::replicas,
        plan::rollout,
        render::CLAIM_TEMPLATE_HASH,
        state::{ClusterState, Node, Pin, TakeoverRecord},
    },
    runtime::{conditions::Blocker, failure::Failure},
};

/// What a server that holds the data has answered.
pub struct Found {
    pub pod: String,
    pub database: Database,
    pub version: Option<String>,
    pub image: String,
}

pub fn blocked(why: impl std::fmt::Display) -> Failure {
    Blocker::new("TakeoverBlocked", format!("Kaniop deployed this, and nothing is changed yet: {why}")).into()
}

/// Whether Kaniop made a StatefulSet. Each of ours has this annotation.
pub fn is_kaniops(set: &StatefulSet) -> bool {
    annotations::get(&set.metadata, CLAIM_TEMPLATE_HASH).is_none()
}

#[derive(Debug, PartialEq, Eq)]
pub enum Stage {
    /// There is nothing of Kaniop's to take over.
    None,
    NotBegun,
    Rolling,
}

pub fn stage(pin: &Pin, sets: &[StatefulSet]) -> Stage {
    if pin.history.takeover.as_ref().is_some_and(|takeover| takeover.rolling.is_some()) {
        Stage::Rolling
    } else if sets.iter().any(is_kaniops) {
        Stage::NotBegun
    } else {
        Stage::None
    }
}

/// Whether every StatefulSet and pod is ours, so that the roll may end.
pub fn has_rolled(state: &ClusterState, sets: &[StatefulSet]) -> bool {
    awaited(state).next().is_none() && !sets.iter().any(is_kaniops)
}

/// Checks that two servers that hold data replicate with each other. If not, only a person can choose between them.
pub fn check_agreement(first: &Found, other: &Found) -> Result<(), String> {
    if first.database == other.database && first.version == other.version {
        return Ok(());
    }
    Err(format!("its domain or version is not that of {}", first.pod))
}

/// The pin that begins a takeover, or why there can be none. `found` is absent if no pod runs.
pub fn pin(
    kanidm: &Kanidm,
    stored: &Pin,
    found: Option<&Found>,
    sizes: BTreeMap<String, i32>,
    renames: bool,
    now: Timestamp,
) -> Result<Pin, String> {
    let spec = &kanidm.spec;
    let mut pin = stored.clone();
    if let Some(Found { database, .. }) = found {
        if database.domain_name != spec.domain {
            return Err(format!("it holds the domain {}, not {}", database.domain_name, spec.domain));
        }
        if let Some(pinned) = pin.uuid.as_ref().filter(|pinned| **pinned != database.domain_uuid) {
            let secret = kanidm.names().domain_secret();
            return Err(format!("it holds domain {}, and Secret {secret} pins {pinned}", database.domain_uuid));
        }
        pin.uuid = Some(database.domain_uuid.clone());
        pin.history.domain = Some(database.domain_name.clone());
        pin.history.ephemeral = spec.persistent_storage().is_none();
    }
    let version = found.and_then(|found| found.version.clone());
    let image = fixed_image(found.map_or(spec.image(), |found| &found.image), version.as_deref())?;
    if let Some(finding) = check_version(None, &spec.clone().with_image(&image)).filter(Finding::is_error) {
        return Err(format!("{}. Upgrade it under Kaniop first", finding.problem));
    }
    pin.history.image = version.as_ref().map(|_| image.clone());
    pin.history.version = version;
    let held = is_floating(spec.image()).then(|| spec.image().to_owned());
    pin.history.takeover = Some(TakeoverRecord { at: now, image, held, rolling: Some(sizes), renames });
    Ok(pin)
}

/// The servers that have yet to run with an agent.
pub fn awaited(state: &ClusterState) -> impl Iterator<Item = &Node> {
    state.wanted().filter(|node| node.is_agentless() || !rollout::has_rolled(node))
}

/// The names of the pods that should exist, the preferred writer first.
pub fn pods_in_order(kanidm: &Kanidm, sizes: &BTreeMap<String, i32>) -> Vec<String> {
    let mut groups: Vec<_> = kanidm.spec.replica_groups.iter().collect();
    groups.sort_by_key(|group| (group.is_read_only(), !group.is_primary()));
    let pods = groups.into_iter().flat_map(|group| {
        (0..sizes.get(&group.name).copied().unwrap_or(0)).map(|ordinal| kanidm.names().pod(&group.name, ordinal))
    });
    pods.collect()
}

/// What to do about a pod that cannot be asked. Kaniop's StatefulSets may delete their claims when they shrink.
pub fn remedy(spec: &KanidmSpec, sets: &[StatefulSet]) -> &'static str {
    let policy =
        |set: &StatefulSet| set.spec.as_ref()?.persistent_volume_claim_retention_policy.as_ref()?.when_scaled.clone();
    if spec.persistent_storage().is_none() {
        "Its data goes with the pod, so that must be made to answer"
    } else if sets.iter().any(|set| policy(set).as_deref() == Some("Delete")) {
        "Do not scale its StatefulSets down, which would delete their claims, until you have set their whenScaled to Retain"
    } else {
        "To go by the volumes instead, scale its StatefulSets to 0"
    }
}

/// The live size of each group.
pub fn group_sizes(spec: &KanidmSpec, sets: &[StatefulSet]) -> Result<BTreeMap<String, i32>, String> {
    let count = |set: &StatefulSet| {
        let group =
            set.labels().get(GROUP_LABEL).filter(|name| spec.replica_groups.iter().any(|group| group.name == **name));
        let group = group.ok_or_else(|| {
            format!("the group of StatefulSet {} is not in the spec. Put it back for now", set.name_any())
        })?;
        Ok((group.clone(), replicas(Some(set))))
    };
    sets.iter().map(count).collect()
}

/// The path of a server's database, if it is not where ours is.
pub fn odd_database_path(pod: &Pod) -> Option<&str> {
    let server = pod.spec.as_ref()?.containers.iter().find(|container| container.name == SERVER_CONTAINER)?;
    let path = server.env.as_ref()?.iter().rfind(|variable| variable.name == "KANIDM_DB_PATH")?.value.as_deref()?;
    (Paths::under("/").database().as_os_str() != path).then_some(path)
}

/// Whether pulling it again could bring another version.
pub fn is_floating(image: &str) -> bool {
    !image.contains('@') && semver::Version::parse(image_tag(image).trim_start_matches('v')).is_err()
}

/// The image for the new pods. A newer one would migrate the database, with no way back.
fn fixed_image(image: &str, version: Option<&str>) -> Result<String, String> {
    let repository = image.strip_suffix(&format!(":{}", image_tag(image))).unwrap_or(image);
    match version {
        _ if !is_floating(image) => Ok(image.to_owned()),
        Some(version) => Ok(format!("{repository}:{version}")),
        None => {
            Err(format!("nothing says which version {} was. Set spec.image to the one that last ran", quote(image)))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        kanidm::plan::tests::{member, state},
        testing::{from_json, kanidm, second},
    };

    #[test]
    fn only_the_specs_own_domain_on_a_supported_version_is_pinned() {
        let cases = [
            ("idm.example.com", "1.10.5", None, "x on kanidm/server:1.10.5"),
            ("idm.example.com", "1.10.5", Some("x"), "x on kanidm/server:1.10.5"),
            ("idm.example.com", "1.10.5", Some("y"), "it holds domain x, and Secret idm-domain-pin pins y"),
            ("other.example.com", "1.10.5", None, "it holds the domain other.example.com, not idm.example.com"),
            ("idm.example.com", "1.5.0", None, "Upgrade it under Kaniop first"),
        ];
        for (domain, version, pinned, expected) in cases {
            let database = Database { domain_uuid: "x".to_owned(), domain_name: domain.to_owned(), holds_data: true };
            let found = Found {
                pod: String::new(),
                database,
                version: Some(version.to_owned()),
                image: "kanidm/server".to_owned(),
            };
            let stored = Pin { uuid: pinned.map(str::to_owned), ..Pin::default() };
            let outcome = pin(&kanidm(json!({})), &stored, Some(&found), BTreeMap::new(), false, second(0));
            let outcome = outcome
                .map_or_else(|why| why, |pin| format!("{} on {}", pin.uuid.unwrap(), pin.history.image.unwrap()));
            assert!(outcome.ends_with(expected), "{outcome}");
        }
    }

    #[test]
    fn scaling_down_is_advised_only_where_it_deletes_nothing() {
        let advises = |storage: &str, policy: &str| {
            let spec = json!({"domain": "a", "replicaGroups": [], "storage": {storage: {}}});
            let set = json!({"spec": {"persistentVolumeClaimRetentionPolicy": {"whenScaled": policy}}});
            remedy(&serde_json::from_value(spec).unwrap(), &[serde_json::from_value(set).unwrap()]).ends_with("to 0")
        };
        assert!(advises("volumeClaimTemplate", "Retain"));
        assert!(!advises("volumeClaimTemplate", "Delete") && !advises("emptyDir", "Retain"));
    }

    #[test]
    fn only_a_floating_tag_is_replaced_by_the_running_version() {
        for (image, fixed) in [
            ("kanidm/server", "kanidm/server:1.10.5"),
            ("a.example:5000/server", "a.example:5000/server:1.10.5"),
            ("kanidm/server:latest", "kanidm/server:1.10.5"),
            ("kanidm/server:1.10", "kanidm/server:1.10.5"),
            ("kanidm/server:v1.10.5-patched", "kanidm/server:v1.10.5-patched"),
            ("kanidm/server:latest@sha256:12", "kanidm/server:latest@sha256:12"),
        ] {
            assert_eq!(fixed_image(image, Some("1.10.5")).as_deref(), Ok(fixed));
        }
        assert!(fixed_image("kanidm/server", None).unwrap_err().contains("Set spec.image"));
    }

    #[test]
    fn it_begins_with_a_stateful_set_of_kaniops_and_ends_when_nothing_of_kaniops_is_left() {
        let ours = || from_json(json!({"metadata": {"annotations": {CLAIM_TEMPLATE_HASH: "1"}}}));
        let theirs = StatefulSet::default;
        let mut rolling = Pin::default();
        rolling.history.takeover = Some(TakeoverRecord { rolling: Some(BTreeMap::new()), ..TakeoverRecord::default() });
        assert_eq!(stage(&Pin::default(), &[ours()]), Stage::None);
        assert_eq!(stage(&Pin::default(), &[ours(), theirs()]), Stage::NotBegun);
        assert_eq!(stage(&rolling, &[ours()]), Stage::Rolling);

        for (agentless, set, expected) in [(false, ours(), true), (true, ours(), false), (false, theirs(), false)] {
            let state = state(Some("x"), [member("a-0").with_pod(|pod| pod.agentless = agentless)]);
            assert_eq!(has_rolled(&state, &[set]), expected);
        }
    }

    #[test]
    fn servers_must_agree_on_domain_and_version() {
        let found = |uuid: &str, version: &str| Found {
            pod: "first".to_owned(),
            database: Database { domain_uuid: uuid.to_owned(), domain_name: String::new(), holds_data: true },
            version: Some(version.to_owned()),
            image: String::new(),
        };
        assert_eq!(check_agreement(&found("x", "1.10.5"), &found("x", "1.10.5")), Ok(()));
        for other in [found("y", "1.10.5"), found("x", "1.10.4")] {
            assert_eq!(
                check_agreement(&found("x", "1.10.5"), &other).unwrap_err(),
                "its domain or version is not that of first"
            );
        }
    }
}
