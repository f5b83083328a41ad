//! The objects of a Kanidm, and what its agents say, as release 0.1 left them.

use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Secret};
use kaniward_api::{
    Kanidm, KanidmStatus, annotations,
    backup::{BackupSpec, OperationStatus, Phase, RestoreSpec, is_copy},
    kanidm::{ReplicaGroup, Role},
    task::TaskResult,
};
use kaniward_client::{agent::Report, heartbeat::Heartbeats, roster::Roster};
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::{
    render,
    state::{History, Ownership},
};
use crate::{
    runtime::secrets,
    testing::released::{file, object, read_whole},
};

fn kanidm() -> Kanidm {
    object("Kanidm", "idm")
}

fn secret_text(name: &str, key: &str) -> String {
    secrets::text(Some(&object("Secret", name)), key).unwrap()
}

#[test]
fn resources_are_read_whole() {
    let part = |kind: &str, part: &str| object::<Value>(kind, "")[part].to_string();
    read_whole::<kaniward_api::KanidmSpec>(&part("Kanidm", "spec"));
    read_whole::<KanidmStatus>(&part("Kanidm", "status"));
    read_whole::<BackupSpec>(&part("KanidmBackup", "spec"));
    read_whole::<RestoreSpec>(&part("KanidmRestore", "spec"));
    for kind in ["KanidmBackup", "KanidmRestore"] {
        let status: OperationStatus = read_whole(&part(kind, "status"));
        assert_eq!(status.phase, Phase::Completed);
        assert!(!is_copy(&object::<DynamicObject>(kind, "").metadata));
        // A Job that was started before the upgrade ends with just this.
        assert_eq!(read_whole::<TaskResult>(&json!(status.contents).to_string()).contents, status.contents);
    }
}

#[test]
fn secrets_and_claims_are_read_whole_and_known_as_ours() {
    let history: History = read_whole(&secret_text("idm-domain-pin", "history.json"));
    assert!(history.epoch.is_some() && history.version.as_deref() == Some("1.10.5"), "{history:?}");
    assert_eq!(Some(secret_text("idm-domain-pin", "domain-uuid")), kanidm().status.unwrap().domain_uuid);
    read_whole::<Heartbeats>(&secret_text("idm-api-tokens", "heartbeat.json"));
    for name in ["idm-domain-pin", "idm-agent-certs", "idm-api-tokens", "idm-main-0-cert"] {
        assert_eq!(Ownership::of(&object::<Secret>("Secret", name).metadata, &kanidm()), Ownership::Ours, "{name}");
    }
    let admin: Secret = object("Secret", "idm-admin-passwords");
    assert!(annotations::may_use_admin_secret(&kanidm().metadata, &admin.metadata));
    let claim: PersistentVolumeClaim = object("PersistentVolumeClaim", "kanidm-data-idm-main-0");
    assert_eq!(read_whole::<ReplicaGroup>(annotations::get(&claim.metadata, render::GROUP_SPEC).unwrap()).name, "main");
}

#[test]
fn an_upgrade_neither_replaces_a_pod_nor_restarts_its_server() {
    let kanidm = kanidm();
    let settings = render::tests::settings("kaniward:next");
    let children = render::children(&kanidm, &settings, &kanidm.spec.replica_groups, &<_>::default(), &<_>::default());
    let rendered = &children.iter().find(|child| child.kind == "StatefulSet").unwrap().object;
    let hashes = |set: &Value| {
        let pod = &set["spec"]["template"]["metadata"]["annotations"][render::POD_HASH];
        json!([pod, set["metadata"]["annotations"][render::CLAIM_TEMPLATE_HASH]])
    };
    assert_eq!(hashes(rendered), hashes(&object("StatefulSet", "idm-main")));

    let mounted = object::<ConfigMap>("ConfigMap", "idm-server-config").data.unwrap();
    let roster: Roster = read_whole(&mounted["roster.json"]);
    let host = "idm-main-0.idm-peers.released.svc.cluster.local";
    let config = render::server_config(&kanidm.spec, Role::WriteReplica, host, <_>::default()).unwrap();
    let report: Report = read_whole(&file("report.json"));
    assert_eq!(report.running_config, Some(roster.config_digest("idm-main-0", &config)));
    assert_eq!(report.revision, 0);
}
