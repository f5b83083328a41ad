//! Making the cluster's objects match the rendered ones.

use std::collections::HashMap;

use kaniward_api::{annotations, names::FIELD_MANAGER};
use kaniward_certs::digest;
use kube::{
    ResourceExt,
    api::{DeleteParams, DynamicObject},
};
use serde_json::{Value, json};

use super::template;
use crate::{
    kanidm::{
        context::Pass,
        observe::children::{ChildKind, Children, SERVICE},
        render::{CLAIM_TEMPLATE_HASH, Child},
        state::Ownership,
    },
    runtime::{Error, kube::Mode, owned::Owned},
};

/// For each kind and name, a fingerprint of what was last applied and of what the API server made of it.
///
/// Comparing a rendering with a stored object instead would mean knowing every default and normalisation.
#[derive(Default)]
pub struct LastApplied(HashMap<(String, String), String>);

#[derive(Default)]
pub struct SyncResult {
    /// What could not be made to match, in the API server's words where it gave any.
    pub failures: Vec<String>,
    /// Kinds that are wanted, but that the cluster does not serve.
    pub unserved: Vec<String>,
    pub changed: bool,
}

/// Applies `wanted` in order, then removes our children that are not among them.
///
/// One rejected child does not hold up the others, and is never deleted for having been rejected.
pub async fn sync(pass: Pass<'_>, children: &mut Children, wanted: &[Child], last: &mut LastApplied) -> SyncResult {
    let mut result = SyncResult::default();
    let mut record = |kind: &str, name: &str, outcome: Result<bool, Error>| match outcome {
        Ok(changed) => result.changed |= changed,
        Err(error) => result.failures.push(format!("{kind} {name}: {error}")),
    };
    for child in wanted {
        match children.0.iter_mut().find(|each| each.resource.kind == child.kind) {
            Some(existing) => record(child.kind, &child.name, apply(pass, existing, child, last).await),
            None => result.unserved.push(child.kind.to_owned()),
        }
    }
    for existing in &children.0 {
        let kind = &existing.resource.kind;
        for object in &existing.objects {
            let name = object.name_any();
            let is_wanted = wanted.iter().any(|child| child.kind == kind && child.name == name);
            let is_ours = Ownership::of(&object.metadata, pass.kanidm) == Ownership::Ours;
            if !is_wanted && is_ours && object.metadata.deletion_timestamp.is_none() {
                record(kind, &name, remove(pass, existing, object, last).await);
            }
        }
    }
    result
}

#[derive(Debug, PartialEq, Eq)]
enum Write {
    Nothing,
    Apply,
    /// A StatefulSet's claim template and its way of managing pods cannot be edited.
    Recreate,
    AwaitDeletion,
}

fn decide(desired: &Value, live: Option<&DynamicObject>, last_applied: Option<&String>) -> Write {
    let claim_template = desired["metadata"]["annotations"][CLAIM_TEMPLATE_HASH].as_str();
    match live {
        Some(live) if live.metadata.deletion_timestamp.is_some() => Write::AwaitDeletion,
        Some(live) if last_applied == Some(&fingerprint(desired, live)) => Write::Nothing,
        Some(live) if claim_template != annotations::get(&live.metadata, CLAIM_TEMPLATE_HASH) => Write::Recreate,
        _ => Write::Apply,
    }
}

fn fingerprint(desired: &Value, live: &DynamicObject) -> String {
    let meta = &live.metadata;
    let stored =
        json!([meta.uid, meta.labels, meta.annotations, meta.owner_references, live.data["spec"], live.data["data"]]);
    digest([desired.to_string(), stored.to_string()])
}

/// Returns whether anything changed.
async fn apply(pass: Pass<'_>, existing: &mut ChildKind, child: &Child, last: &mut LastApplied) -> Result<bool, Error> {
    let api = pass.untyped(&existing.resource);
    let key = (child.kind.to_owned(), child.name.clone());
    let mut desired = child.object.clone();
    desired["apiVersion"] = json!(existing.resource.api_version);
    // An object without our labels was not listed, and may have the name all the same.
    let live = match existing.objects.iter().find(|object| object.name_any() == child.name) {
        Some(live) => Some(live.clone()),
        None => api.get(&child.name).await?,
    };
    let owned = Owned::verify(child.name.clone(), live, |found| Ownership::of(found, pass.kanidm).is_writable())
        .map_err(|_| Error::Precondition("it exists and is not this Kanidm's. Remove or rename it".to_owned()))?;
    match (decide(&desired, owned.stored(), last.0.get(&key)), owned.stored()) {
        (Write::Nothing, _) => return Ok(false),
        (Write::AwaitDeletion, _) => {
            return Err(Error::Precondition("it is being deleted, and will be created again".to_owned()));
        }
        (Write::Recreate, Some(live)) => {
            template::check(pass, live, &desired).await?;
            return delete_for_recreation(pass, existing, live, desired).await;
        }
        (Write::Apply, Some(live)) if child.kind == "StatefulSet" => template::check(pass, live, &desired).await?,
        _ => {}
    }

    let mut request = desired.clone();
    // A failover may have moved the Service since it was read, and must not be undone.
    if let Some(live) = owned.stored().filter(|_| child.kind == SERVICE) {
        request["metadata"]["resourceVersion"] = json!(live.resource_version());
    }
    let stored = match api.apply(&owned, FIELD_MANAGER, &request).await {
        Err(error) if error.is_conflict() && child.kind == SERVICE => return Ok(true),
        outcome => outcome?,
    };
    let after = fingerprint(&desired, &stored);
    let changed = owned.stored().is_none_or(|live| fingerprint(&desired, live) != after);
    last.0.insert(key, after);
    existing.objects.retain(|object| object.name_any() != child.name);
    existing.objects.push(stored);
    Ok(changed)
}

/// Deletes a StatefulSet and leaves its pods running. The next pass creates it anew.
async fn delete_for_recreation(
    pass: Pass<'_>,
    existing: &mut ChildKind,
    live: &DynamicObject,
    desired: Value,
) -> Result<bool, Error> {
    let api = pass.untyped(&existing.resource);
    // The API server validates first, so "already exists" means that it would take the new one.
    match api.create(&serde_json::from_value(desired)?, Mode::DryRun).await {
        Err(error) if !error.is_conflict() => return Err(error),
        _ => {}
    }
    api.delete(&live.metadata, DeleteParams::orphan()).await?;
    existing.objects.retain(|object| object.uid() != live.uid());
    let note = format!("Recreating StatefulSet {}, which cannot be edited; its pods and claims stay", live.name_any());
    pass.announce("StatefulSetRecreated", &note).await;
    Ok(true)
}

async fn remove(
    pass: Pass<'_>,
    existing: &ChildKind,
    object: &DynamicObject,
    last: &mut LastApplied,
) -> Result<bool, Error> {
    let kind = &existing.resource.kind;
    let name = object.name_any();
    pass.untyped(&existing.resource).delete(&object.metadata, DeleteParams::background()).await?;
    pass.announce("ChildRemoved", &format!("Removed {kind} {name}, which the spec no longer asks for")).await;
    last.0.remove(&(kind.clone(), name));
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{from_json, patched};

    #[test]
    fn a_child_is_written_when_either_side_has_changed_since_the_last_apply() {
        let set = json!({"metadata": {"annotations": {CLAIM_TEMPLATE_HASH: "1"}}, "spec": {"replicas": 1}});
        let last = fingerprint(&set, &from_json(set.clone()));
        let scaled = json!({"spec": {"replicas": 2}});
        let cases = [
            (json!({}), json!({"status": {"readyReplicas": 1}}), Write::Nothing),
            (scaled.clone(), json!({}), Write::Apply),
            (json!({}), scaled, Write::Apply),
            (json!({"metadata": {"annotations": {CLAIM_TEMPLATE_HASH: "2"}}}), json!({}), Write::Recreate),
            (json!({}), json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}), Write::AwaitDeletion),
        ];
        for (desired, live, expected) in cases {
            let live = from_json(patched(set.clone(), live));
            assert_eq!(decide(&patched(set.clone(), desired), Some(&live), Some(&last)), expected, "{live:?}");
        }
        assert_eq!(decide(&set, None, Some(&last)), Write::Apply);
    }
}
