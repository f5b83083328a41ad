//! Online backups, exports, and restores.

use std::{fs, io::Read};

use fastrand::Rng;
use kaniward_api::version::Minor;
use kaniward_harness::{Scratch, repository, until};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    cluster::{IDM, PODS, Site, adopting, merged, minor, replicas},
    identities::{applied, credentials::PASSWORD, ownership::restored},
};

crate::tests![
    a_restore_brings_back_accounts_and_passwords_here_and_in_an_empty_namespace,
    a_bad_file_fails_with_its_cause_and_touches_nothing,
    scheduled_backups_rotate_and_one_refills_a_cluster_that_lost_its_database,
    a_kept_claim_does_not_undo_a_restore_even_under_a_new_kanidm,
    a_restore_that_is_stuck_is_withdrawn,
    any_sequence_of_restores_ends_where_the_last_alone_would,
    ; alone: a_restore_outlives_its_operator,
];

impl Site {
    fn assert_login(&self, pod: &str) {
        self.client(pod).unwrap().login("ada", PASSWORD).unwrap();
    }

    /// A claim with these files.
    fn claim_with(&self, files: &[(&str, &[u8])]) {
        let manifests = fs::read_to_string(repository("tests/samples/backup-transfer.yaml")).unwrap();
        self.kubectl.feed("apply -f -", &manifests).unwrap();
        until("the pod", || Ok(self.is_pod_ready("transfer"))).unwrap();
        for (name, content) in files {
            let scratch = Scratch::new().unwrap();
            let copy = self.volume("transfer").join(name);
            let local = scratch.write(name, content).unwrap();
            // An exec's input is sometimes cut short.
            until("a whole copy", || {
                Ok(self.kubectl.run(&format!("cp {} transfer:/backups/{name}", local.display())).is_ok()
                    && fs::read(&copy)? == *content)
            })
            .unwrap();
        }
        self.run("delete pod transfer");
    }
}

fn on_claim(file: &str) -> Value {
    json!({"claim": {"name": "transfer", "fileName": file}})
}

fn a_restore_brings_back_accounts_and_passwords_here_and_in_an_empty_namespace() {
    // With a collector, Kanidm's commands log nothing of what they do. Its variable has had two names.
    let traced = ["KANIDM_OTEL_GRPC_URL", "KANIDM_OTEL_GRPC_ENDPOINT"]
        .map(|name| json!({"name": name, "value": "127.0.0.1:4317"}));
    let site = Site::running("restore", &merged(replicas(2), &json!({"spec": {"env": traced}})));
    site.kubectl.put_secret("ada", &json!({"password": PASSWORD})).unwrap();
    applied(&site.kubectl, &site.lenient_policy());
    applied(
        &site.kubectl,
        &site.person("ada", &json!({"passwordSecretRef": {"name": "ada"}, "deletionPolicy": "Retain"})),
    );
    site.run("delete person ada");
    site.create_person(PODS[0], "last");
    site.await_everywhere("last");
    let backup = site.complete(&Site::backup("nightly", &json!({})));
    let file = site.exported(&backup, "file");
    let facts = json!([backup["size"], backup["checksum"], backup["kanidmVersion"], backup["domainUuid"]]);
    assert_eq!(facts, json!([file.len(), kaniward_certs::sha256(&file), minor().to_string(), site.domain()]));
    // Before 1.11, a database holds its schema as entries.
    let built_in = if minor() < Minor(1, 11) { 100 } else { 50 };
    assert!(backup["entryCount"].as_u64() > Some(built_in), "{backup:#}");

    site.call(Method::DELETE, "/v1/person/witness", None);
    site.call(Method::POST, "/v1/person/ada/_attr/account_expire", Some(json!(["2020-01-01T00:00:00Z"])));
    site.create_person(PODS[1], "intruder");
    site.await_everywhere("intruder");
    let uuid = applied(&site.kubectl, &site.person("newcomer", &json!({})));
    let old = site.password("idm_admin").unwrap();
    site.recover_by_hand(PODS[0], "idm_admin");
    until("the repair", || Ok(site.password("idm_admin")? != old)).unwrap();

    // As Velero brings back one that release 0.1 made.
    let metadata = json!({"labels": {"velero.io/restore-name": "monday"}, "annotations": null});
    let copy = merged(restored(site.kubectl.get("kanidmbackup/nightly").unwrap()), &json!({"metadata": metadata}));
    site.run("delete kanidmbackup/nightly");
    let found = site.complete(&copy);
    assert_eq!([&found["file"], &found["checksum"]], [&backup["file"], &backup["checksum"]]);

    let restored = site.complete(&site.restore("rewind", &json!({"backup": {"name": "nightly"}})));
    for pod in &PODS[..2] {
        assert!(site.is_pod_ready(pod) && !site.has_person(pod, "intruder").unwrap());
        site.assert_witness(pod);
        site.assert_login(pod);
    }
    site.await_entry("person/newcomer", "uuid", &json!([uuid]));
    site.assert_replicates("after");
    assert!(
        site.volume("kanidm-data-idm-main-0").join("backups").join(restored["safetyBackup"].as_str().unwrap()).exists()
    );
    site.run("delete kanidmbackup/nightly kanidmrestore/rewind --cascade=foreground");
    assert_eq!(site.exported(&backup, "file"), file, "the claim outlives its resource");

    let domain = site.domain();
    let other = site.neighbour("restore-elsewhere");
    site.delete();
    other.claim_with(&[("copy.json.gz", &file)]);
    other.apply(&replicas(2));
    // It came along in the manifest, and must not undo the restore.
    other.run(&format!("annotate {IDM} kaniop.rs/reinitialize={domain}"));
    other.complete(&other.restore("disaster", &on_claim("copy.json.gz")));
    assert_eq!(other.domain(), domain);
    for pod in &PODS[..2] {
        other.assert_witness(pod);
        other.assert_login(pod);
    }
    applied(&other.kubectl, &other.person("managed", &json!({})));
}

fn a_bad_file_fails_with_its_cause_and_touches_nothing() {
    let site = Site::running("bad-files", &replicas(2));
    let claim = &Site::manifest(&json!({}))["spec"]["storage"]["volumeClaimTemplate"];
    let theirs = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "taken-backup"}});
    site.kubectl.send("create", &merged(theirs, claim)).unwrap();
    let message = site.fail(&Site::backup("taken", &json!({"timeoutSeconds": 1})));
    assert!(message.contains("Claim taken-backup exists, and no backup made it"), "{message}");

    let file = site.exported(&site.complete(&Site::backup("good", &json!({}))), "file");
    let mut text = String::new();
    flate2::read::GzDecoder::new(&file[..]).read_to_string(&mut text).unwrap();
    let mut twins: Value = serde_json::from_str(&text).unwrap();
    let twin = twins["entries"].as_array().unwrap().last().unwrap().clone();
    twins["entries"].as_array_mut().unwrap().push(twin);
    site.claim_with(&[
        ("truncated.json.gz", &file[..file.len() / 2]),
        ("older.json", text.replacen(&format!(r#""{}""#, minor()), r#""1.9""#, 1).as_bytes()),
        ("foreign.json", text.replace("idm.example.com", "idm.example.org").as_bytes()),
        ("twins.json", twins.to_string().as_bytes()),
    ]);
    site.create_person(PODS[0], "later");
    let starts = || [PODS[0], PODS[1]].map(|pod| site.starts(pod));
    let before = starts();

    for (index, (source, cause)) in [
        (on_claim("truncated.json.gz"), "it is truncated"),
        (on_claim("absent.json.gz"), "cannot read absent.json.gz on the claim: No such file"),
        (json!({"local": {"fileName": "absent.json.gz"}}), "does not exist in /data/backups"),
        (on_claim("older.json"), "Kanidm 1.9 made the backup"),
        (on_claim("foreign.json"), "has the domain idm.example.org"),
        (on_claim("twins.json"), "two of its entries have the UUID"),
    ]
    .into_iter()
    .enumerate()
    {
        let message = site.fail(&site.restore(&format!("bad-{index}"), &source));
        assert!(message.contains(cause), "{message}");
    }
    assert_eq!(starts(), before);
    site.await_everywhere("later");
}

fn scheduled_backups_rotate_and_one_refills_a_cluster_that_lost_its_database() {
    let site = Site::running("scheduled", &json!({"spec": {"backup": {"schedule": "*/3 * * * * * *", "versions": 2}}}));
    let volume = site.volume("kanidm-data-idm-main-0");
    let files = || {
        let names =
            fs::read_dir(volume.join("backups")).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
        let mut names: Vec<_> = names.filter(|name| name.starts_with("backup-") && !name.contains(".new")).collect();
        names.sort();
        names
    };
    let await_rotation = || {
        let newest = files().pop();
        until("two newer backups", || Ok(files().len() == 2 && files().first() > newest.as_ref())).unwrap();
    };
    await_rotation();
    let renewed = kaniward_harness::TestCertificate::new("idm.example.com").unwrap();
    site.kubectl.put_secret("idm-tls", &json!({"tls.crt": renewed.certificate, "tls.key": renewed.key})).unwrap();
    until("the reload", || Ok(site.run("logs idm-main-0").contains("reloaded the TLS certificate"))).unwrap();
    await_rotation();
    site.put_tls_secret();
    site.delete_pods(&["idm-main-0"]);
    await_rotation();
    site.await_condition("BackupsWorking", "Scheduled");
    site.kubectl.await_that(IDM, |kanidm| kanidm["status"]["lastBackupTime"].is_string()).unwrap();
    assert!(site.metric("kaniop_backup_last_success_timestamp_seconds", "") > 1e9);

    site.hold(PODS[0]);
    for name in ["kanidm.db", "kanidm.db-wal", "kanidm.db-shm"] {
        fs::remove_file(volume.join(name)).ok();
    }
    let kept = files();
    site.release(PODS[0]);
    site.await_condition("Ready", "DataLost");
    // The agent examines an empty server by beginning a login. Two such rounds outlast the schedule's period.
    let examinations = || site.requests().iter().filter(|request| *request == "POST /v1/auth").count();
    let before = examinations();
    until("two examinations", || Ok(examinations() >= before + 2)).unwrap();
    assert_eq!(files(), kept, "an empty server makes none");
    site.complete(&site.restore("refill", &json!({"local": {"fileName": kept.last()}})));
    site.assert_witness(PODS[0]);
}

/// Two servers with the backup `good`, and the person `later` that it lacks. Returns the source for a restore too.
fn backed_up(name: &str) -> (Site, Value) {
    let site = Site::running(name, &replicas(2));
    site.complete(&Site::backup("good", &json!({})));
    site.create_person(PODS[0], "later");
    site.await_everywhere("later");
    (site, json!({"backup": {"name": "good"}}))
}

fn a_restore_that_is_stuck_is_withdrawn() {
    let (site, source) = backed_up("withdrawn");
    // The agent cannot make its folder where a file is in the way.
    let obstacle = site.volume("kanidm-data-idm-main-0").join("kaniward/restoring");
    fs::write(&obstacle, "").unwrap();
    let message = site.fail(&merged(site.restore("stuck", &source), &json!({"spec": {"timeoutSeconds": 45}})));
    assert!(message.starts_with("RestoringPrimary took over 45 s"), "{message}");
    site.await_ready();
    site.await_everywhere("later");
    assert!(!site.events("NodeRefreshed").contains("before a restore") && site.events("VolumeTrusted").is_empty());
}

fn any_sequence_of_restores_ends_where_the_last_alone_would() {
    const PERSONS: [&str; 3] = ["first", "second", "third"];
    let site = Site::running("sequence", &replicas(1));
    // Each backup has the person of its name, and those before.
    for name in PERSONS {
        site.create_person(PODS[0], name);
        site.complete(&Site::backup(name, &json!({})));
    }
    let mut rng = Rng::with_seed(1);
    let mut order = [0, 1, 2];
    rng.shuffle(&mut order);
    for index in order {
        // This one is deleted as soon as it has begun, and whatever it has done by then must not matter.
        let withdrawn = site.restore("again", &json!({"backup": {"name": rng.choice(PERSONS)}}));
        site.kubectl.create(&withdrawn).unwrap();
        let has_begun = |restore: &Value| restore["status"]["phase"].as_str().is_some_and(|phase| phase != "Pending");
        site.kubectl.await_that("kanidmrestore/again", has_begun).unwrap();
        site.run("delete kanidmrestore/again");

        site.complete(&site.restore("again", &json!({"backup": {"name": PERSONS[index]}})));
        let present = PERSONS.map(|name| site.has_person(PODS[0], name).unwrap());
        assert_eq!(present, [0, 1, 2].map(|each| each <= index), "{} in {order:?}", PERSONS[index]);
        site.run("delete kanidmrestore/again");
    }
}

fn a_restore_outlives_its_operator() {
    let (mut site, source) = backed_up("resumed");
    site.alone(|site, operator| {
        let restore = site.restore("crashing", &source);
        site.kubectl.send("create", &restore).unwrap();
        let mut phase = Value::Null;
        while phase != "Completed" && phase != "Failed" {
            phase = site.kubectl.await_that("kanidmrestore/crashing", |now| now["status"]["phase"] != phase).unwrap()["status"]["phase"].take();
            let leader = operator.run("get lease kaniop-leader -o jsonpath={.spec.holderIdentity}").unwrap();
            operator.attempt(&format!("delete pod {leader} --grace-period=0 --force"), "").unwrap();
            operator.run("rollout status deployment/kaniward").unwrap();
        }
        site.await_end(&restore, "Completed");
        assert!(PODS[..2].iter().all(|pod| !site.has_person(pod, "later").unwrap()));
        assert_eq!(site.run("logs idm-main-0").matches("restored the database").count(), 1);
    });
}

fn a_kept_claim_does_not_undo_a_restore_even_under_a_new_kanidm() {
    let site = Site::running("kept-claim", &replicas(2));
    site.complete(&Site::backup("good", &json!({})));
    site.call(Method::DELETE, "/v1/person/witness", None);
    until("the deletion to spread", || Ok(!site.has_person(PODS[1], "witness")?)).unwrap();
    site.apply(&replicas(1));
    site.kubectl.await_gone(&format!("pod/{}", PODS[1])).unwrap();
    site.complete(&site.restore("rewind", &json!({"backup": {"name": "good"}})));
    site.delete();
    site.apply(&merged(replicas(2), &adopting()));
    site.await_ready();
    assert!(site.events("NodeRefreshed").contains("from before a restore"));
    site.assert_replicates("after");
    site.await_everywhere("witness");
}
