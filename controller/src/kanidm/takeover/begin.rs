//! Learning what Kaniop runs, and committing to it. Nothing in the cluster changes until all is known.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Pod};
use kaniward_api::{
    Finding, Kanidm, KanidmSpec,
    finding::quote,
    kanidm::image_tag,
    layout::{Paths, SERVER_CONTAINER},
    names::GROUP_LABEL,
    rules::check_version,
};
use kaniward_certs::digest;
use kaniward_client::agent::Database;
use kube::{Resource, ResourceExt};

use super::{TAKING_OVER, Takeover, bridge, contact, in_force, is_inherited};
use crate::{
    kanidm::{
        Pass,
        agents::Contact,
        jobs::{self, State},
        observe::Observed,
        passwords::Sessions,
        pods, render, survey,
    },
    runtime::{conditions::Blocker, failure::Failure},
};

fn blocked(why: impl std::fmt::Display) -> Failure {
    Blocker::new("TakeoverBlocked", format!("Kaniop deployed this, and nothing is changed yet: {why}")).into()
}

pub async fn begin(
    pass: &Pass<'_>,
    observed: &mut Observed,
    sessions: &mut Sessions,
    now: Timestamp,
) -> Result<(), Failure> {
    let spec = &pass.kanidm.spec;
    let mut pin = observed.pin.pin.clone();
    let counts = counts(spec, &observed.children.stateful_sets()?).map_err(blocked)?;
    let mut running = spec.image().to_owned();
    let mut version = None;
    // With no pod to ask, the agents will ask the volumes.
    let source = if counts.values().any(|count| *count > 0) || !observed.pods.is_empty() {
        let (source, database) = read_domain(pass, observed, &counts, sessions, now).await?;
        if database.domain_name != spec.domain {
            return Err(blocked(format!("it holds the domain {}, not {}", database.domain_name, spec.domain)));
        }
        if let Some(pinned) = pin.uuid.as_ref().filter(|pinned| **pinned != database.domain_uuid) {
            let secret = pass.kanidm.names().domain_secret();
            return Err(blocked(format!(
                "it holds domain {}, and Secret {secret} pins {pinned}",
                database.domain_uuid
            )));
        }
        let image = observed.pods.get(&source.report.pod).and_then(|pod| pods::server_image(pod.spec.as_ref()?));
        image.unwrap_or_default().clone_into(&mut running);
        version.clone_from(&source.report.version);
        pin.uuid = Some(database.domain_uuid);
        pin.history.domain = Some(database.domain_name);
        pin.history.ephemeral = spec.persistent_storage().is_none();
        Some(source)
    } else {
        None
    };
    let image = fixed_image(&running, version.as_deref()).map_err(blocked)?;
    if let Some(finding) = check_version(None, &spec.clone().with_image(&image)).filter(Finding::is_error) {
        return Err(blocked(format!("{}. Upgrade it under Kaniop first", finding.problem)));
    }
    pin.history.image = version.as_ref().map(|_| image.clone());
    pin.history.version = version;

    let held = is_floating(spec.image()).then(|| spec.image().to_owned());
    let renames = bridge::headless_service(pass, observed).is_some();
    pin.history.takeover = Some(Takeover { at: now, image, held, rolling: Some(counts), renames });
    Box::pin(try_out(pass, &in_force(pass.kanidm, pin.history.takeover.as_ref()))).await?;
    if let Some(source) = source {
        let state = survey::state(pass, observed, now)?;
        let made = observed.tokens.maintain(pass, &state, source.server()?, sessions).await;
        made.map_err(|error| blocked(format!("cannot make an API token: {error}")))?
            .map_err(|blocker| blocked(blocker.message))?;
    }
    observed.admin.inherit(pass).await?;
    observed.pin.write(pass, pin).await?;
    pass.announce("TakeoverStarted", "Taking over from Kaniop; the pods will be replaced one at a time").await;
    Ok(())
}

/// Shows that a new pod can get both its images, before the only server makes way for one.
async fn try_out(pass: &Pass<'_>, kanidm: &Kanidm) -> Result<(), Failure> {
    let mut spec = render::job_spec(kanidm, pass.settings, &["--version"], vec![]);
    spec["ttlSecondsAfterFinished"] = 60.into();
    spec["activeDeadlineSeconds"] = 600.into();
    let name = format!("{}-trial-{:.8}", kanidm.names().0, digest([spec.to_string()]));
    let state = match jobs::state(pass, &name, &kanidm.metadata).await? {
        Some(state) => state,
        None => jobs::start(pass, &name, kanidm.controller_owner_ref(&()), spec).await?,
    };
    match state {
        State::Succeeded(_) => Ok(()),
        State::Running(cause) | State::Failed(cause) => {
            let message = format!("Nothing is changed until a pod has started with the new images. {cause}");
            Err(Blocker::new(TAKING_OVER, message).into())
        }
    }
}

/// What to do about a pod that cannot be asked. Kaniop's StatefulSets may delete their claims when they shrink.
fn way_out(spec: &KanidmSpec, sets: &[StatefulSet]) -> &'static str {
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
fn counts(spec: &KanidmSpec, sets: &[StatefulSet]) -> Result<BTreeMap<String, i32>, String> {
    let count = |set: &StatefulSet| {
        let group =
            set.labels().get(GROUP_LABEL).filter(|name| spec.replica_groups.iter().any(|group| group.name == **name));
        let group = group.ok_or_else(|| {
            format!("the group of StatefulSet {} is not in the spec. Put it back for now", set.name_any())
        })?;
        Ok((group.clone(), survey::replicas(Some(set))))
    };
    sets.iter().map(count).collect()
}

/// A server that holds the data, once every other is known to hold the same or none.
async fn read_domain(
    pass: &Pass<'_>,
    observed: &Observed,
    counts: &BTreeMap<String, i32>,
    sessions: &mut Sessions,
    now: Timestamp,
) -> Result<(Contact, Database), Failure> {
    let way_out = way_out(&pass.kanidm.spec, &observed.children.stateful_sets()?);
    let fault = |name: &str, why: &str| blocked(format!("{name}: {why}. {way_out}"));
    let mut groups: Vec<_> = pass.kanidm.spec.replica_groups.iter().collect();
    groups.sort_by_key(|group| (group.is_read_only(), !group.is_primary()));
    let names = groups.into_iter().flat_map(|group| {
        (0..counts.get(&group.name).copied().unwrap_or(0)).map(|ordinal| pass.kanidm.names().pod(&group.name, ordinal))
    });

    let mut holders: Vec<(Contact, Database)> = vec![];
    for name in names.collect::<Vec<_>>() {
        let pod = observed.pods.get(&name).ok_or_else(|| fault(&name, "the pod does not exist"))?;
        if let Some(path) = odd_database(pod).filter(|_| is_inherited(pod)) {
            return Err(blocked(format!(
                "{name} keeps its database in {}, where Kaniward would not look",
                quote(path)
            )));
        }
        let ask = async |sessions: &Sessions| {
            contact(pod, observed.tls.leaf.as_ref(), sessions.admin.as_ref()).await.map_err(|why| fault(&name, &why))
        };
        // One login serves all, since every member accepts its session. A wrong password then fails only once.
        if holders.is_empty() {
            let first = ask(&Sessions::default()).await?;
            if first.report.database.is_some() {
                continue;
            }
            sessions.open_both(pass, &observed.admin, &first.server()?, now).await.map_err(blocked)?;
        }
        let found = ask(sessions).await?;
        let Some(database) = found.report.database.clone().filter(|database| database.holds_data) else {
            continue;
        };
        if let Some((first, _)) =
            holders.first().filter(|(first, data)| *data != database || first.report.version != found.report.version)
        {
            return Err(fault(&name, &format!("its domain or version is not that of {}", first.report.pod)));
        }
        holders.push((found, database));
    }
    holders.into_iter().next().ok_or_else(|| blocked(format!("no pod holds data. {way_out}")))
}

/// The path of a server's database, if it is not where ours is.
fn odd_database(pod: &Pod) -> Option<&str> {
    let server = pod.spec.as_ref()?.containers.iter().find(|container| container.name == SERVER_CONTAINER)?;
    let path = server.env.as_ref()?.iter().rfind(|variable| variable.name == "KANIDM_DB_PATH")?.value.as_deref()?;
    (Paths::under("/").database().as_os_str() != path).then_some(path)
}

/// Whether pulling it again could bring another version.
fn is_floating(image: &str) -> bool {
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

    #[test]
    fn scaling_down_is_advised_only_where_it_deletes_nothing() {
        let advises = |storage: &str, policy: &str| {
            let spec = json!({"domain": "a", "replicaGroups": [], "storage": {storage: {}}});
            let set = json!({"spec": {"persistentVolumeClaimRetentionPolicy": {"whenScaled": policy}}});
            way_out(&serde_json::from_value(spec).unwrap(), &[serde_json::from_value(set).unwrap()]).ends_with("to 0")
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
}
