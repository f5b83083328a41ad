//! Kills, races, and runs that someone else began.

use std::thread::scope;

use super::*;

#[test]
fn a_kill_after_every_single_write_loses_nothing() {
    let legacy = Legacy::new();
    let persons = legacy.persons(LEGACY_CRD);
    let mut phases = vec![];
    while legacy.killed_after(1, Migration::migrate) {
        phases.push(legacy.marker("phase"));
        assert!(phases.len() < 100, "it makes no progress: {phases:?}");
    }
    phases.dedup();
    let expected = "Discovered BackedUp OperatorStopped FinalizersRemoved LegacyCRDDeleted CorrectedCRDCreated ObjectsRestored Verified";
    assert_eq!(phases.join(" "), expected);
    legacy.assert_moved(&persons);
}

#[test]
fn every_edit_that_was_accepted_meanwhile_is_there_afterwards() {
    let legacy = Legacy::new();
    let mut persons = legacy.persons(LEGACY_CRD);
    let kubectl = legacy.kubectl.within("b");
    let path = "/apis/kaniop.rs/v1beta1/namespaces/b/kanidmpersonsaccounts";
    let mut accepted = 0;
    let mut refused = 0;
    let mut turn = 0;
    let mut edit = || {
        let name = format!("p{turn}");
        let earlier = format!("p{}", turn - 2);
        let reply = match turn % 4 {
            0 | 1 => kubectl.attempt(&format!("create --raw {path} -f -"), &person("b", &name).to_string()).unwrap(),
            2 => kubectl.attempt(&format!("delete --raw {path}/{earlier}"), "").unwrap(),
            _ => kubectl.attempt(&format!("label {LEGACY_CRD}/ada turn={turn} --overwrite"), "").unwrap(),
        };
        match turn % 4 {
            _ if !reply.ok => refused += usize::from(reply.stderr.contains("persons are frozen")),
            0 | 1 => {
                let sent = person("b", &name);
                let meta = &sent["metadata"];
                persons.insert(
                    format!("b/{name}"),
                    json!([meta["labels"], meta["annotations"], meta["ownerReferences"], sent["spec"]]),
                );
            }
            2 => drop(persons.remove(&format!("b/{earlier}"))),
            _ => persons.get_mut("b/ada").unwrap()[0]["turn"] = json!(turn.to_string()),
        }
        accepted += usize::from(reply.ok);
        turn += 1;
    };
    // Each write of the migration races with at least one edit, so that neither side can outrun the other.
    let mut is_running = true;
    while is_running {
        is_running = scope(|threads| {
            let step = threads.spawn(|| legacy.killed_after(1, Migration::migrate));
            edit();
            while !step.is_finished() {
                edit();
            }
            step.join().unwrap()
        });
    }
    assert!(accepted > 0 && refused > 0, "{accepted} accepted, {refused} refused");
    legacy.assert_moved(&persons);
}

#[test]
fn it_can_be_abandoned_after_any_write_before_the_crd_goes() {
    let legacy = Legacy::new();
    let persons = legacy.persons(LEGACY_CRD);
    let is_standing = || {
        let crd = legacy.kubectl.get_opt(&format!("crd/{LEGACY_CRD}")).unwrap();
        crd.is_some_and(|crd| crd["metadata"]["deletionTimestamp"].is_null())
    };
    for writes in 1.. {
        assert!(legacy.killed_after(writes, Migration::migrate));
        if !is_standing() {
            assert!(writes > 10, "{writes}");
            break;
        }
        legacy.killed_after(writes % 7, Migration::abandon);
        legacy.succeed("abandon");
        legacy.assert_untouched(&persons);
    }
    assert!(legacy.fail("abandon").contains("the only way is forward"));
    legacy.succeed("");
    legacy.assert_moved(&persons);
}

#[test]
fn three_runs_at_once_all_succeed() {
    let legacy = Legacy::new();
    let persons = legacy.persons(LEGACY_CRD);
    scope(|threads| {
        for _ in 0..3 {
            threads.spawn(|| legacy.succeed(""));
        }
    });
    legacy.assert_moved(&persons);
}

#[test]
fn a_write_that_got_past_the_freeze_reaches_its_backup() {
    let legacy = Legacy::new();
    legacy.advance_to("FinalizersRemoved");
    legacy.kubectl.run(&format!("delete {FREEZE}")).unwrap();
    until("the freeze to lapse", || {
        Ok(legacy.patch(LEGACY_CRD, "a/bob", "", &json!({"spec": {"credentialsTokenTtl": 60}})).ok)
    })
    .unwrap();
    legacy.kubectl.within("b").run("delete person ada").unwrap();
    let persons = legacy.persons(LEGACY_CRD);
    legacy.succeed("");
    legacy.assert_moved(&persons);
}

#[test]
fn a_run_that_kaniop_left_half_done_is_finished() {
    let legacy = Legacy::empty();
    // The names and checksums were computed apart from our code.
    let object = |name: &str| {
        format!(
            r#"{{"apiVersion":"kaniop.rs/v1beta1","kind":"KanidmPersonAccount","metadata":{{"name":"{name}","namespace":"default"}},"spec":{{"kanidmRef":{{"name":"idm"}},"personAttributes":{{"displayname":"A"}}}}}}"#
        )
    };
    let labels = json!({"kaniop.rs/migration": "person-plural-v1"});
    for (name, hash, checksum, restored) in [
        ("ada", "bdfabe4681df442c4778", "057b108e9559dc4fc6aae9523350ca1a73ad0162540fcf08867b6fc0554279e5", "false"),
        ("bob", "9462f3ef70ff5f891bad", "773e31b8001d5ff4a503f67e53591ec1129b911b6da232f2e05baa62c4b13e21", "true"),
    ] {
        let text = format!("{:#}", serde_json::from_str::<Value>(&object(name)).unwrap());
        let metadata = json!({"name": format!("kaniop-person-backup-{hash}"), "labels": labels});
        let data = json!({"object.json": text, "checksum": checksum, "restored": restored});
        legacy
            .kubectl
            .send("create", &json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}))
            .unwrap();
    }
    let data = json!({
        "phase": "LegacyCRDDeleted",
        "sourceCount": "2",
        "sourceSetChecksum": "926e46a489573f87eee34851e359aeb7cb43316d02b41dab75146e85767fa95e",
    });
    let metadata = json!({"name": "prod-kaniop-person-crd-migration", "labels": labels});
    legacy
        .kubectl
        .send("create", &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}))
        .unwrap();

    legacy.succeed("");
    assert_eq!(
        legacy.persons(CORRECTED_CRD).into_keys().collect::<Vec<_>>(),
        ["default/ada"],
        "bob was restored, and deleted since"
    );
    assert!(legacy.succeed("status").contains("phase: Verified"));
}

#[test]
fn a_legacy_crd_that_a_rollback_brings_back_empty_costs_no_backup() {
    let legacy = Legacy::new();
    let persons = legacy.persons(LEGACY_CRD);
    legacy.advance_to("LegacyCRDDeleted");
    legacy.kubectl.send("create", &documents("tests/samples/legacy-person-crd.yaml")[0]).unwrap();
    eventually("the legacy CRD", || legacy.kubectl.run("get --raw /apis/kaniop.rs/v1beta1/kanidmpersonsaccounts"))
        .unwrap();
    legacy.advance_to("BackedUp");
    assert!(legacy.fail("abandon").contains("the only way is forward"));
    legacy.succeed("");
    legacy.assert_moved(&persons);
}

#[test]
fn persons_that_a_finalizer_holds_are_saved_from_a_deletion_by_hand() {
    let legacy = Legacy::new();
    let persons = legacy.persons(LEGACY_CRD);
    legacy.kubectl.run(&format!("annotate crd/{LEGACY_CRD} kaniop.rs/allow-delete=true")).unwrap();
    legacy.kubectl.run(&format!("delete crd/{LEGACY_CRD} --wait=false")).unwrap();
    legacy.succeed("");
    legacy.assert_moved(&persons);
}
