//! Schedules, exports and restores with a real bucket.

use std::{fs, process::Command};

use kaniward_harness::{Minio, Reply, Scratch, tools::find_store_tool, until};
use serde_json::{Value, json};

use super::bucket::{Bucket, NIGHTLY, VAULT, schedule};
use crate::{
    cluster::{PODS, Site, replicas},
    operator::while_operator_is_down,
};

crate::tests![
    a_schedule_backs_up_drills_and_prunes_and_says_what_fails,
    the_commands_export_download_and_restore;
    alone: backups_go_on_while_kaniward_is_down
];

fn files_in(site: &Site, folder: &str) -> Vec<String> {
    let files = fs::read_dir(site.volume("kanidm-data-idm-main-0").join(folder)).into_iter().flatten().flatten();
    files
        .filter(|file| file.metadata().unwrap().len() > 0)
        .map(|file| file.file_name().into_string().unwrap())
        .collect()
}

fn a_schedule_backs_up_drills_and_prunes_and_says_what_fails() {
    let bucket = Bucket::start();
    let site = Site::running("scheduled-bucket", &replicas(1));
    let await_says = |target: &str, type_: &str, reason: &str, part: &str| {
        let message = site.kubectl.await_condition(target, type_, reason).unwrap();
        assert!(message.contains(part), "{message}");
    };
    let retention = json!({"keepLast": 2, "daily": 0, "weekly": 0, "monthly": 0, "minAge": "0h"});
    site.kubectl.send("apply", &schedule(&json!({"retention": retention, "jitterSeconds": 1}))).unwrap();
    await_says(NIGHTLY, "Ready", "RepositoryNotFound", "vault");
    site.kubectl.send("apply", &bucket.repository(&json!({"s3": {"caBundleRef": null}, "encryption": null}))).unwrap();
    await_says(VAULT, "Ready", "CheckFailed", "the writer cannot connect: Secret put does not exist");
    bucket.apply(&site, &json!({}));
    site.kubectl.await_condition(VAULT, "Prunable", "Checked").unwrap();

    let first = site.await_backup();
    site.kubectl.await_condition(NIGHTLY, "DrillPassed", "Restored").unwrap();
    assert_eq!(site.kubectl.text(NIGHTLY, "/status/lastDrilledBackupId").unwrap(), first);
    let series = format!(
        r#"last_success_timestamp_seconds{{namespace="{}",kanidm="idm",schedule="nightly",task="drill"}} 1"#,
        site.kubectl.namespace
    );
    assert!(Site::metrics().contains(&series));
    assert_eq!(files_in(&site, "backups"), [""; 0]);

    let kept = [site.back_up_now(), site.back_up_now()];
    let manifests = bucket.manifests();
    assert!(manifests.len() == 2 && kept.iter().all(|id| manifests.concat().contains(id)), "{manifests:#?}");
    bucket.corrupt(&kept[1]).unwrap();
    site.run("create job by-hand --from=cronjob/nightly-drill");
    await_says(NIGHTLY, "DrillPassed", "DrillFailed", "its payload has changed since it was written");
    let screen = site.kubectl.plugin(env!("CARGO_BIN_EXE_kaniward").as_ref(), "status", "").unwrap().stdout;
    assert!(
        screen.contains("ago (KanidmBackupSchedule nightly, drill ") && screen.contains("\nDrillFailed: "),
        "{screen}"
    );

    // A cluster that has only the public key proves a new backup instead. A deleter that may not delete is no fault.
    let key = String::from_utf8(Command::new(find_store_tool("age-keygen").unwrap()).output().unwrap().stdout).unwrap();
    let recipient = key.lines().find_map(|line| line.strip_prefix("# public key: ")).unwrap();
    site.kubectl.put_secret("prune", &Minio::credentials("get")).unwrap();
    site.kubectl.patch(NIGHTLY, &json!({"spec": {"localVersions": 1}})).unwrap();
    let age =
        json!({"mode": "age", "keyRef": null, "recipients": [recipient], "decryptionKeyRefs": [{"name": "absent"}]});
    site.kubectl.patch(VAULT, &json!({"spec": {"encryption": age}})).unwrap();
    site.kubectl.await_condition(NIGHTLY, "DrillPassed", "RestoredBeforeEncryption").unwrap();
    let drilled = site.kubectl.text(NIGHTLY, "/status/lastDrilledBackupId").unwrap();
    assert!(bucket.get(&bucket.payload_key(&drilled).unwrap()).unwrap().starts_with(b"age-encryption.org/v1"));
    site.kubectl.await_condition(VAULT, "Ready", "Checked").unwrap();
    await_says(VAULT, "Prunable", "DeletionForbidden", "AccessDenied");
    await_says(NIGHTLY, "Pruned", "NotPruned", "AccessDenied");
    assert_eq!(files_in(&site, "backups").len(), 1);

    let last = site.await_backup();
    bucket.run("quota set store/backups --size 4KiB").unwrap();
    site.run("create job when-full --from=cronjob/nightly-backup");
    await_says(NIGHTLY, "Ready", "BackupFailed", "Bucket quota exceeded");
    assert_eq!(site.kubectl.text(NIGHTLY, "/status/lastBackupId").unwrap(), last);
    bucket.run("quota clear store/backups").unwrap();
    assert_ne!(site.await_backup(), last);
    assert_eq!(site.starts(PODS[0]), 1);
}

fn the_commands_export_download_and_restore() {
    let bucket = Bucket::start();
    let site = Site::running("bucket-commands", &replicas(1));
    let scratch = Scratch::new().unwrap();
    let attempt = |arguments: &str, input: &str| {
        site.kubectl.plugin(env!("CARGO_BIN_EXE_kaniward").as_ref(), arguments, input).unwrap()
    };
    let kaniward = |arguments: &str, input: &str| -> Reply {
        let reply = attempt(arguments, input);
        println!("$ kaniward {arguments}\n{}{}", reply.stderr, reply.stdout);
        assert!(reply.ok, "{reply:#?}");
        reply
    };
    let persons = || ["witness", "later"].map(|name| site.has_person(PODS[0], name).unwrap());
    bucket.apply(&site, &json!({}));

    let export: Value = serde_json::from_str(&kaniward("backup idm --repository vault -o json", "").stdout).unwrap();
    let id = export["status"]["backupId"].as_str().unwrap();
    assert_eq!(site.run("get pvc -o name").trim(), "persistentvolumeclaim/kanidm-data-idm-main-0");
    assert!(kaniward("backups --verify", "").stdout.contains(id));
    site.create_person(PODS[0], "later");
    site.call(reqwest::Method::DELETE, "/v1/person/witness", None);
    let file = scratch.join("later.json.gz").display().to_string();
    kaniward(&format!("backup idm --download {file}"), "");

    let declined = attempt("restore idm --before now", "no\n");
    for part in [id, "Lost (1): later\n", "Back again (1): witness\n", "nothing was changed"] {
        assert!(!declined.ok && declined.stderr.contains(part), "{part}: {declined:#?}");
    }
    assert_eq!(site.run("get kanidmrestores -o name"), "");
    let restored = kaniward(&format!("restore idm --id {id:.8}"), "idm\n");
    assert!(restored.stderr.contains("RestoringPrimary: ") || restored.stderr.contains("Quiescing: "), "{restored:#?}");
    assert_eq!(persons(), [true, false]);
    let safety = site.run("get kanidmrestores -o jsonpath={.items[0].status.safetyBackupId}");
    assert!(restored.stdout.contains(&safety) && kaniward("backups", "").stdout.contains("restore-safety"));
    assert_eq!(files_in(&site, "backups"), [""; 0]);

    let undone = kaniward(&format!("restore idm --file {file} --yes"), "");
    assert!(undone.stderr.contains("Lost (1): witness\n"), "{undone:#?}");
    assert_eq!(persons(), [false, true]);
    assert!(files_in(&site, "backups").iter().all(|name| name.starts_with("before-")));

    let before = |name: &str, time: &str| site.restore(name, &json!({"repository": {"name": "vault", "before": time}}));
    let message = site.fail(&before("too-early", "2020-01-01T00:00:00Z"));
    assert_eq!(message, "The repository has no backup of idm.example.com from before 2020-01-01T00:00:00Z");
    // The file is on the server by the time that its safety backup fails.
    site.kubectl.put_secret("put", &Minio::credentials("get")).unwrap();
    let mut unsaved = before("unsaved", "2999-01-01T00:00:00Z");
    unsaved["spec"]["safetyBackup"] = json!({"repositoryRef": {"name": "vault"}});
    assert!(
        site.fail(&unsaved)
            .starts_with("Cannot back the current data up: Cannot store the backup: the writer cannot write")
    );
    assert_eq!(site.kubectl.text("kanidmrestore/unsaved", "/status/backupId").unwrap(), safety);
    until("no file to be left", || Ok(!files_in(&site, "kaniward").iter().any(|name| name.starts_with("staged"))))
        .unwrap();
}

fn backups_go_on_while_kaniward_is_down() {
    let bucket = Bucket::start();
    Site::running("unattended-backups", &replicas(1)).alone(|site, operator| {
        bucket.apply(site, &json!({}));
        let often = json!({"schedule": "2 * * * * *", "jitterSeconds": null, "drill": {"suspend": true}});
        site.kubectl.send("apply", &schedule(&often)).unwrap();
        let first = site.await_backup();
        while_operator_is_down(operator, || {
            let count = bucket.manifests().len();
            until("another backup", || Ok(bucket.manifests().len() > count)).unwrap();
        });
        site.kubectl.await_that(NIGHTLY, |schedule| schedule["status"]["lastBackupId"] != first).unwrap();
        assert_eq!(site.starts(PODS[0]), 1);
    });
}
