//! `spec.bootstrap`: Git, the bucket and the key are enough, and a Kanidm never starts empty by mistake.

use kaniward_harness::{Minio, eventually, until};
use serde_json::{Value, json};

use super::bucket::{Bucket, MASTER_KEY, NIGHTLY, bootstrapped, schedule};
use crate::{
    cluster::{IDM, PODS, Site, merged, open_to_all, replicas},
    identities::{ready, target},
};

crate::tests![
    after_the_loss_of_everything_the_same_manifests_bring_logins_and_ownership_back,
    it_waits_and_names_each_cause_until_that_is_put_right,
    it_chooses_no_domain_by_itself_and_opens_kaniops_backups,
];

const INITIAL_PASSWORD: &str = "the first password, from Git";
pub const OWN_PASSWORD: &str = "one that Ada chose afterwards";

pub fn without_drills() -> Value {
    schedule(&json!({"drill": {"suspend": true}, "jitterSeconds": null}))
}

pub fn log_in(site: &Site, pod: &str, account: &str, password: &str) -> anyhow::Result<()> {
    site.client(pod)?.login(account, password).map(drop)
}

fn after_the_loss_of_everything_the_same_manifests_bring_logins_and_ownership_back() {
    let bucket = Bucket::start();
    let site = Site::new("disaster");
    let tenant = site.neighbour("disaster-tenant");
    let ada = site.person("ada", &json!({"passwordSecretRef": {"name": "ada-password"}}));
    let identities = [
        ada,
        site.group("team", &json!({"members": ["ada"]})),
        site.oauth2("wiki", &json!({})),
        site.robot("robot", &json!({})),
    ];
    // What depends on something else comes first.
    let apply_git = || {
        tenant.kubectl.put_secret("ada-password", &json!({"password": INITIAL_PASSWORD})).unwrap();
        for identity in &identities {
            tenant.kubectl.send("apply", identity).unwrap();
        }
        site.kubectl.send("apply", &site.lenient_policy()).unwrap();
        site.kubectl.send("apply", &without_drills()).unwrap();
        site.apply(&merged(merged(bootstrapped(), &open_to_all()), &replicas(2)));
        bucket.apply(&site, &json!({}));
    };
    let uuids = || identities.each_ref().map(|identity| ready(&tenant.kubectl, &target(identity)));
    let client_secret = || tenant.kubectl.secret_value("wiki-kanidm-oauth2-credentials", "CLIENT_SECRET").unwrap();

    apply_git();
    site.await_ready();
    let before = (site.domain(), uuids(), client_secret());
    // To Kanidm this is the same as Ada choosing one herself: Git still has the first.
    tenant.kubectl.put_secret("ada-password", &json!({"password": OWN_PASSWORD})).unwrap();
    site.await_resyncs(1);
    site.create_person(PODS[0], "witness");
    site.await_everywhere("witness");
    let backup = site.back_up_now();
    let stored = bucket.keys().unwrap();

    site.lose_namespace();
    tenant.lose_namespace();
    assert_eq!(bucket.keys().unwrap(), stored);
    apply_git();
    for pod in &PODS[..2] {
        until("the pod", || Ok(site.is_pod_ready(pod))).unwrap();
        eventually("a login", || log_in(&site, pod, "ada", OWN_PASSWORD)).unwrap();
    }
    site.await_ready();
    assert!(site.await_condition("Bootstrapped", "Restored").contains(&backup));
    assert_eq!((site.domain(), uuids(), client_secret()), before);
    log_in(&site, PODS[0], "ada", OWN_PASSWORD).unwrap();
    site.assert_witness(PODS[1]);
    site.assert_replicates("after");
    site.await_backup();
    assert!(stored.iter().all(|key| bucket.keys().unwrap().contains(key)));

    for (identity, path) in identities.iter().zip(["person/ada", "group/team", "oauth2/wiki", "service_account/robot"])
    {
        assert!(site.entry(path).is_object(), "{path}");
        tenant.run(&format!("delete {}", target(identity)));
        assert!(site.entry(path).is_null(), "{path}");
    }
}

#[track_caller]
fn await_blocked(site: &Site, cause: &str) -> String {
    let says = |kanidm: &Value| {
        let ready = &kanidm["status"]["conditions"][0];
        ready["reason"] == "BootstrapBlocked"
            && ready["message"].as_str().is_some_and(|message| message.contains(cause))
    };
    let kanidm = site.kubectl.await_that(IDM, says).unwrap();
    assert!(kanidm["status"]["domainUuid"].is_null() && !site.is_pod_ready(PODS[0]), "{kanidm:#}");
    kanidm["status"]["conditions"][0]["message"].as_str().unwrap().to_owned()
}

fn it_waits_and_names_each_cause_until_that_is_put_right() {
    let bucket = Bucket::start();
    let live = Site::running("live", &replicas(1));
    bucket.apply(&live, &json!({}));
    live.kubectl.send("apply", &without_drills()).unwrap();
    let good = live.await_backup();
    let damaged = live.back_up_now();

    let site = live.neighbour("waiting");
    site.apply(&merged(bootstrapped(), &replicas(1)));
    await_blocked(&site, r#"KanidmBackupRepository "vault" does not exist"#);
    site.kubectl.send("apply", &bucket.repository(&json!({"s3": {"caBundleRef": null}}))).unwrap();
    await_blocked(&site, "Secret get does not exist");
    bucket.apply(&site, &json!({"s3": {"endpoint": "https://10.99.0.1:1"}}));
    await_blocked(&site, "Connection refused");
    site.kubectl.put_secret("get", &Minio::credentials("put")).unwrap();
    site.kubectl.put_secret("vault-key", &json!({"encryption-key": MASTER_KEY.to_uppercase()})).unwrap();
    site.kubectl.send("apply", &bucket.repository(&json!({}))).unwrap();
    await_blocked(&site, "the reader cannot list kanidm/v1/tenants: AccessDenied");
    site.kubectl.put_secret("get", &Minio::credentials("get")).unwrap();
    await_blocked(&site, "its master key is missing");
    Bucket::put_secrets(&site);
    await_blocked(&site, &format!("Kanidm {}/idm still runs", live.kubectl.namespace));

    bucket.corrupt(&damaged).unwrap();
    live.kubectl.patch(NIGHTLY, &json!({"spec": {"suspend": true}})).unwrap();
    let message = site.await_condition("Bootstrapped", "OlderBackupRestored");
    assert!(message.contains(&format!("that of backup {good}")) && message.contains(&damaged), "{message}");
    site.await_ready();
    site.assert_witness(PODS[0]);
    assert_eq!(site.events("OlderBackupRestored"), message);
    assert_eq!(site.domain(), live.domain());
}

/// Writes a backup as Kaniop would without encryption. Returns its folder.
pub fn put_kaniops(bucket: &Bucket, uid: &str, time: &str, file: &[u8]) -> String {
    let folder = format!("kanidm/v1/tenants/identity/clusters/{uid}/backups/{uid}");
    let key = format!("{folder}/payload/backup-{time}.json.gz");
    let manifest = json!({
        "apiVersion": "backup.kaniop.rs/v1alpha1", "kind": "KanidmBackupManifest", "backupId": uid, "createdAt": time,
        "source": {"namespaceUid": "identity", "kanidmName": "quay", "kanidmUid": uid, "domain": "idm.example.com", "kanidmVersion": "latest"},
        "backup": {"mode": "full", "consistency": "kanidm-online", "reason": "scheduled"},
        "payload": {"key": key, "sizeBytes": file.len(), "sha256": kaniward_certs::sha256(file)},
        "encryption": null,
        "compatibility": {"sameKanidmVersionRequired": true},
    });
    bucket.put(&key, file).unwrap();
    bucket.put(&format!("{folder}/manifest.json"), manifest.to_string().as_bytes()).unwrap();
    folder
}

/// A backup with another value for one of its own fields.
fn edited(file: &[u8], field: &str, value: &str) -> Vec<u8> {
    let mut backup: Value = serde_json::from_reader(flate2::read::GzDecoder::new(file)).unwrap();
    backup[field] = json!(value);
    let mut encoder = flate2::write::GzEncoder::new(vec![], flate2::Compression::fast());
    serde_json::to_writer(&mut encoder, &backup).unwrap();
    encoder.finish().unwrap()
}

fn it_chooses_no_domain_by_itself_and_opens_kaniops_backups() {
    let bucket = Bucket::start();
    let site = Site::running("domains", &replicas(1));
    let other = site.neighbour("domains-other");
    other.apply(&replicas(1));
    other.await_ready();
    let wanted = site.domain();
    let file = site.export_by_hand(PODS[0]);
    let uid = "11111111-1111-4111-8111-111111111111";
    let folder = put_kaniops(&bucket, uid, "2026-03-14T01:25:00.004211937+00:00", &file);
    put_kaniops(&bucket, "newer", "2026-04-01T00:00:00Z", &other.export_by_hand(PODS[0]));
    let future = put_kaniops(&bucket, "future", "2026-03-15T00:00:00Z", &edited(&file, "version", "1.99"));
    drop(other);

    site.lose_namespace();
    bucket.apply(&site, &json!({}));
    site.apply(&merged(bootstrapped(), &replicas(1)));
    await_blocked(&site, "Choose one with the annotation kaniop.rs/domain-uuid");
    site.run(&format!("annotate {IDM} kaniop.rs/domain-uuid=typo"));
    await_blocked(&site, "None of its 3 backups fits");
    site.run(&format!("annotate {IDM} --overwrite kaniop.rs/domain-uuid={wanted}"));
    await_blocked(&site, "Kanidm 1.99 made the backup");
    let recent = put_kaniops(&bucket, "recent", &jiff::Timestamp::now().to_string(), &file);
    let advice = await_blocked(&site, "runs Kaniop, and has not yet missed two backups");
    let consent = advice.split_once("kaniop.rs/bootstrap-from=recent/").unwrap().1;
    site.run(&format!("annotate {IDM} kaniop.rs/bootstrap-from={uid}/{consent}"));
    site.await_ready();
    site.assert_witness(PODS[0]);

    // With the Kanidm still there, the loss of its last volume is healed in the same way. The consent has been used
    // up, and the newest backup is whole but for what only Kanidm itself can see.
    bucket.run(&format!("rm --recursive --force store/backups/{recent}")).unwrap();
    put_kaniops(&bucket, "refused", "2026-03-16T00:00:00Z", &edited(&file, "db_s_uuid", "not a UUID"));
    bucket.corrupt("future").unwrap();
    site.create_person(PODS[0], "later");
    site.lose_disk(PODS[0]);
    until("the restore", || Ok(site.is_pod_ready(PODS[0]) && !site.has_person(PODS[0], "later")?)).unwrap();
    site.await_ready();
    site.assert_witness(PODS[0]);
    assert_eq!(site.domain(), wanted);
    let message = site.await_condition("Bootstrapped", "OlderBackupRestored");
    assert!(message.contains("Backup refused of 2026-03-16T00:00:00Z does not restore"), "{message}");

    let record = |name: &str, id: &str, folder: &str| {
        let spec = json!({
            "backupId": id, "kanidmRef": {"name": "quay", "uid": id}, "repositoryRef": {"name": "vault"},
            "manifestKey": format!("{folder}/manifest.json"),
        });
        let metadata = json!({"name": name, "finalizers": ["kanidmbackups.kaniop.rs/finalizer"]});
        site.kubectl.send("apply", &json!({"apiVersion": "kaniop.rs/v1alpha1", "kind": "KanidmBackup", "metadata": metadata, "spec": spec})).unwrap();
    };
    record("good", uid, &folder);
    record("bad", "future", &future);
    site.kubectl.await_condition("kanidmbackup/good", "Ready", "ReadBack").unwrap();
    assert_eq!(site.kubectl.text("kanidmbackup/good", "/status/createdAt").unwrap(), "2026-03-14T01:25:00Z");
    site.kubectl.await_condition("kanidmbackup/bad", "Ready", "BackupDamaged").unwrap();

    let source = json!({"backupRef": {"name": "good"}});
    assert!(site.fail(&site.restore("unasked", &source)).contains("backup.kaniop.rs/disaster-recovery"));
    let consent = json!({
        "metadata": {"annotations": {
            "backup.kaniop.rs/disaster-recovery": "true",
            "backup.kaniop.rs/break-glass-reason": "a test",
            "backup.kaniop.rs/break-glass-approved-by": "the test",
        }},
        "spec": {"safetyBackup": {"skip": true}},
    });
    let status = site.complete(&merged(site.restore("asked", &source), &consent));
    assert_eq!((&status["backupId"], &status["safetyBackup"]), (&json!(uid), &Value::Null));
    site.run("delete kanidmbackups,kbr --all");
    assert_eq!(bucket.manifests().len(), 4);
}
