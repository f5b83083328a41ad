//! What would block a move from Kaniop, and what it would change. No I/O.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::{
    api::{apps::v1::StatefulSet, core::v1::Pod},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kaniward_api::{
    Finding, Findings, Kanidm, annotations, crd, decode,
    identity::{KanidmKey, Kind, Spec, Target, reserved},
    kaniop::{LEGACY_CRD, RESTORE_IN_PROGRESS},
    layout::KANIOP_SIDECAR,
    names::Map,
    repository::{RECORD_FINALIZER, is_record},
    rules,
    tenancy::{self, Access, Tenancy},
};
use kube::{ResourceExt, api::DynamicObject};
use serde::de::DeserializeOwned;

use super::plan;
use crate::{
    kanidm::{observe::pods, plan::spec},
    runtime::finalizers,
};

/// What a cluster has of Kaniop's.
#[derive(Default)]
pub struct Inventory {
    /// The CRDs of the group.
    pub crds: Vec<CustomResourceDefinition>,
    /// Their objects.
    pub resources: Vec<DynamicObject>,
    /// The labels of each namespace.
    pub namespaces: HashMap<String, Map>,
    /// What runs for each Kanidm.
    pub servers: HashMap<KanidmKey, Servers>,
}

/// What runs for one Kanidm.
#[derive(Default)]
pub struct Servers {
    /// Its StatefulSets.
    pub sets: Vec<StatefulSet>,
    /// Their pods.
    pub pods: Vec<Pod>,
    /// Whether its admin Secret exists.
    pub has_admin_secret: bool,
}

/// Each remark, with the objects that it is about.
pub type Remarks = BTreeMap<String, Vec<String>>;

/// What a user must know before the move.
#[derive(Debug, Default)]
pub struct Assessment {
    /// What would keep something from being managed.
    pub blockers: Remarks,
    /// What would be different afterwards.
    pub changes: Remarks,
}

/// The remarks on one object.
struct Subject<'a> {
    name: String,
    assessment: &'a mut Assessment,
}

impl Subject<'_> {
    fn blocker(&mut self, remark: impl Into<String>) {
        self.assessment.blockers.entry(remark.into()).or_default().push(self.name.clone());
    }

    fn change(&mut self, remark: impl Into<String>) {
        self.assessment.changes.entry(remark.into()).or_default().push(self.name.clone());
    }

    fn findings(&mut self, findings: impl IntoIterator<Item = Finding>) {
        for finding in findings {
            if finding.is_error() { self.blocker(finding.to_string()) } else { self.change(finding.to_string()) }
        }
    }
}

/// Goes through everything that the takeover and the controllers would meet.
pub fn assess(inventory: &Inventory) -> Assessment {
    let mut assessment = Assessment::default();
    let own = crd::all();
    for crd in inventory.crds.iter().filter(|crd| crd.name_any() != LEGACY_CRD) {
        let subject = &mut Subject { name: format!("CRD {}", crd.name_any()), assessment: &mut assessment };
        check_crd(subject, crd, own.iter().find(|own| own.metadata.name == crd.metadata.name));
    }

    let kanidms = inventory.resources.iter().filter(|object| kind_of(object) == "Kanidm");
    let tenancies: HashMap<_, _> = kanidms.map(|kanidm| (key(kanidm), Tenancy::of(&kanidm.data["spec"]))).collect();
    for object in &inventory.resources {
        let kind = kind_of(object);
        let subject = &mut Subject { name: format!("{kind} {}", key(object)), assessment: &mut assessment };
        subject.findings(rules::check_stored_fields(kind, &object.data));
        subject.findings(check_access(object, &tenancies, &inventory.namespaces));
        match (kind, Kind::named(kind)) {
            (_, Some(kind)) => subject.findings(check_identity(kind, object)),
            ("Kanidm", _) => check_kanidm(subject, object, inventory.servers.get(&key(object))),
            ("KanidmRestore", _) => check_restore(subject, object),
            ("KanidmBackup", _) => check_record(subject, object),
            ("KanidmBackupRepository", _) => subject.findings(check_spec(object, rules::check_repository)),
            ("KanidmBackupSchedule", _) => {
                subject.findings(check_spec(object, rules::check_schedule));
                subject.change("Jobs make its backups, and prune only their own. Those that Kaniop has made stay");
            }
            ("KanidmRadiusServer", _) => {
                subject.findings(check_spec(object, |spec| rules::check_radius(&object.name_any(), spec)));
                subject.change("Its pods are replaced one at a time, and keep their account and token");
            }
            _ => {}
        }
    }
    assessment
}

fn kind_of(object: &DynamicObject) -> &str {
    object.types.as_ref().map_or("", |types| &types.kind)
}

fn key(object: &DynamicObject) -> KanidmKey {
    KanidmKey { namespace: object.namespace().unwrap_or_default(), name: object.name_any() }
}

fn check_crd(subject: &mut Subject<'_>, stored: &CustomResourceDefinition, own: Option<&CustomResourceDefinition>) {
    let Some(own) = own else {
        return subject.change("Kaniward does not know this kind. Its objects stay, and nothing acts on them");
    };
    let versions = stored.status.iter().flat_map(|status| status.stored_versions.iter().flatten());
    for version in versions.filter(|version| own.spec.versions.iter().all(|own| own.name != **version)) {
        subject.blocker(format!(
            "It has stored objects as {version}, which this Kaniward does not serve. Use a newer one"
        ));
    }
}

fn check_spec<S: DeserializeOwned>(object: &DynamicObject, rules: impl FnOnce(&S) -> Findings) -> Findings {
    decode(&object.data, "spec").map_or_else(|error| vec![error.into()], |spec| rules(&spec))
}

fn check_identity(kind: Kind, object: &DynamicObject) -> Findings {
    let target = Target::of(&key(object).namespace, &object.name_any(), &object.data["spec"]);
    let check = |spec| rules::check_identity(&object.metadata, &target, &spec, None);
    Spec::decode(kind, &object.data).map_or_else(|error| vec![error.into()], check)
}

/// Kaniop reads only a selector's `matchLabels`, and lets a tenant manage built-in entries.
fn check_access(
    object: &DynamicObject,
    tenancies: &HashMap<KanidmKey, Tenancy>,
    namespaces: &HashMap<String, Map>,
) -> Option<Finding> {
    let namespace = object.namespace()?;
    let target = Target::of(&namespace, &object.name_any(), &object.data["spec"]);
    let tenancy = tenancies.get(&target.kanidm)?;
    let labels = namespaces.get(&namespace)?;
    let is_home = namespace == target.kanidm.namespace;
    if kind_of(object) == "KanidmRadiusServer" && !tenancy.admits_radius(is_home, labels) {
        return Some(tenancy::not_selected_by(tenancy::RADIUS, &namespace, &target.kanidm));
    }
    let kind = Kind::named(kind_of(object))?;
    match tenancy.access(kind, is_home, labels) {
        Access::None => Some(tenancy::not_selected(kind, &namespace, &target)),
        Access::Own if reserved::is_built_in(&target.entry) => {
            Some(tenancy::built_in(target.name_field(&object.name_any()), &target))
        }
        _ => None,
    }
}

fn check_restore(subject: &mut Subject<'_>, restore: &DynamicObject) {
    let phase = restore.data["status"]["phase"].as_str().unwrap_or("Pending");
    let is_ours = restore.data["status"]["phaseSince"].is_string();
    if !["Completed", "Failed"].contains(&phase) && !is_ours {
        subject.blocker(format!("It is {phase}. Let Kaniop finish it, or delete it"));
    }
}

fn check_record(subject: &mut Subject<'_>, record: &DynamicObject) {
    if is_record(&record.data["spec"]) && finalizers::has(&record.metadata, RECORD_FINALIZER) {
        subject.change(
            "It stays, without Kaniop's finalizer. While Kaniop runs, deleting it or its CRD erases the backup in the bucket",
        );
    }
}

fn check_kanidm(subject: &mut Subject<'_>, object: &DynamicObject, servers: Option<&Servers>) {
    let kanidm = match spec::typed(object) {
        Ok(kanidm) => kanidm,
        Err(finding) => return subject.findings([finding]),
    };
    subject.findings(rules::check_kanidm(&kanidm.name_any(), &kanidm.spec));
    if annotations::get(&kanidm.metadata, RESTORE_IN_PROGRESS).is_some() {
        subject
            .blocker(format!("Kaniop is restoring it, or failed to. Check the data, and remove {RESTORE_IN_PROGRESS}"));
    }
    if let Some(servers) = servers.filter(|servers| servers.sets.iter().any(plan::is_kaniops)) {
        check_takeover(subject, &kanidm, servers);
        describe_takeover(subject, &kanidm, servers);
    }
}

fn check_takeover(subject: &mut Subject<'_>, kanidm: &Kanidm, servers: &Servers) {
    let running = servers.pods.iter().find_map(|pod| pods::server_image(pod.spec.as_ref()?));
    let spec = kanidm.spec.clone().with_image(running.unwrap_or(kanidm.spec.image()));
    if let Some(finding) = rules::check_version(None, &spec).filter(Finding::is_error) {
        subject.blocker(format!("{}. Upgrade it under Kaniop first", finding.problem));
    }
    let sizes = plan::group_sizes(&kanidm.spec, &servers.sets).unwrap_or_else(|why| {
        subject.blocker(why);
        BTreeMap::new()
    });
    for name in plan::pods_in_order(kanidm, &sizes) {
        let pod = servers.pods.iter().find(|pod| pod.name_any() == name);
        if !pod.is_some_and(pods::is_ready) {
            subject.blocker(format!("Pod {name} is not Ready. {}", plan::remedy(&kanidm.spec, &servers.sets)));
        }
        if let Some(path) = pod.and_then(plan::odd_database_path) {
            subject.blocker(format!("Pod {name} keeps its database in {path:?}, where Kaniward would not look"));
        }
    }
    if !servers.has_admin_secret && !servers.pods.is_empty() {
        subject.blocker(format!("Secret {} is missing, and Kaniward must log in", kanidm.names().admin_secret()));
    }
}

fn describe_takeover(subject: &mut Subject<'_>, kanidm: &Kanidm, servers: &Servers) {
    let spec = &kanidm.spec;
    subject.change(match servers.pods.len() {
        _ if spec.persistent_storage().is_none() => "Its pod has the only copy of the data, and so is never replaced",
        0 | 1 => "Its pod is replaced once, so logins fail for some seconds",
        _ => "Its pods are replaced one at a time",
    });
    if plan::is_floating(spec.image()) {
        subject.change("Its image has a floating tag, and is held at the running version until spec.image changes");
    }
    if !spec.external_nodes().is_empty() {
        subject.change("Its external peers may need new names and certificates. The condition TakenOver lists them");
    }
    let mut init_containers =
        servers.pods.iter().filter_map(|pod| pod.spec.as_ref()?.init_containers.as_ref()).flatten();
    if init_containers.any(|container| container.name == KANIOP_SIDECAR) {
        subject.change(format!(
            "The sidecar {KANIOP_SIDECAR} goes. A backup that it has not uploaded stays on the volume"
        ));
    }
    if let Some(mail) = &spec.mail_sender {
        subject.change(format!("Its mail sender restarts once, with the image {}", mail.image(spec.image())));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{from_json, patched};

    /// What Kaniop 0.21.0 left in a cluster, with a merge patch on the object of one kind, and a Ready pod.
    fn inventory(kind: &str, patch: &Value) -> Inventory {
        let sample: Value =
            serde_json::from_str(include_str!("../../../tests/samples-0.21/deployed-objects.json")).unwrap();
        let mut objects = sample["items"].as_array().unwrap().clone();
        let set = objects.iter().find(|object| object["kind"] == "StatefulSet").unwrap().clone();
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        let pod = json!({"kind": "Pod", "metadata": {"name": "idm-main-0"}, "spec": set["spec"]["template"]["spec"], "status": status});
        objects.push(pod);
        for object in objects.iter_mut().filter(|object| object["kind"] == kind) {
            *object = patched(object.clone(), patch.clone());
        }
        let servers = Servers {
            sets: vec![from_json(set)],
            pods: vec![from_json(objects.pop().unwrap())],
            has_admin_secret: true,
        };
        objects.retain(|object| object["apiVersion"].as_str().unwrap().starts_with("kaniop.rs"));
        Inventory {
            crds: vec![],
            resources: objects.into_iter().map(from_json).collect(),
            namespaces: [("identity".to_owned(), Map::new())].into(),
            servers: [(KanidmKey { namespace: "identity".to_owned(), name: "idm".to_owned() }, servers)].into(),
        }
    }

    #[test]
    fn what_kaniop_left_can_move_and_a_newer_field_is_only_a_change() {
        let assessment = assess(&inventory("KanidmGroup", &json!({"spec": {"newer": true}})));
        assert_eq!(assessment.blockers, Remarks::new());
        let changes: Vec<_> = assessment.changes.keys().map(|remark| format!("{remark:.24}")).collect();
        assert_eq!(changes, ["Its pod is replaced once", "spec.newer: Kaniward has"]);
    }

    #[test]
    fn each_obstacle_is_named() {
        let only_others = json!({"matchExpressions": [{"key": "team", "operator": "Exists"}]});
        let cases = [
            ("Kanidm", json!({"metadata": {"annotations": {RESTORE_IN_PROGRESS: "a"}}}), "Kaniop is restoring it"),
            ("Kanidm", json!({"spec": {"replicaGroups": [{"name": "other", "replicas": 1}]}}), "is not in the spec"),
            ("Kanidm", json!({"spec": {"personNamespaceSelector": only_others}}), "does not select namespace"),
            ("Kanidm", json!({"spec": {"logLevel": "warn"}}), "spec.logLevel: unknown variant"),
            ("Pod", json!({"status": null}), "Pod idm-main-0 is not Ready"),
            (
                "Pod",
                json!({"spec": {"containers": [{"name": "kanidm", "image": "kanidm/server:1.7.0"}]}}),
                "Upgrade it under",
            ),
            ("KanidmGroup", json!({"spec": {"mail": ["nobody"]}}), "not a valid mail address"),
        ];
        for (kind, patch, expected) in cases {
            let blockers: Vec<_> = assess(&inventory(kind, &patch)).blockers.into_keys().collect();
            assert!(matches!(&blockers[..], [only] if only.contains(expected)), "{patch}: {blockers:?}");
        }
    }
}
