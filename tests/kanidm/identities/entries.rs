//! Each kind's attributes, from creation to deletion.

use kaniward_harness::repository;
use reqwest::Method;
use serde_json::{Value, json};

use super::{applied, held, open_site, ready, target};
use crate::cluster::{Site, merged};

crate::tests![
    kaniops_samples_converge_in_the_worst_order_and_then_nothing_is_written,
    changes_reach_kanidm_and_changes_there_are_put_right,
    a_refusal_is_shown_in_kanidms_words_and_delays_nobody,
];

fn samples() -> Vec<Value> {
    let names = ["11-service-accounts", "10-oauth2-public", "09-oauth2-confidential", "08-groups", "07-persons"];
    let read = |name| std::fs::read_to_string(repository(&format!("tests/samples/{name}.yaml"))).unwrap();
    names.into_iter().flat_map(|name| serde_saphyr::from_multiple::<Value>(&read(name)).unwrap()).collect()
}

fn kaniops_samples_converge_in_the_worst_order_and_then_nothing_is_written() {
    let site = Site::new("samples");
    let apps = site.neighbour("samples-apps");
    let mut placed = vec![];
    for mut sample in samples() {
        let kubectl = if sample["metadata"]["namespace"].take() == "apps" { &apps.kubectl } else { &site.kubectl };
        // Only the place differs, and the logo, whose host does not exist.
        sample = merged(
            sample,
            &json!({"spec": {"image": null, "kanidmRef": {"name": "idm", "namespace": site.kubectl.namespace}}}),
        );
        held(kubectl, &sample, "KanidmMissing");
        placed.push((kubectl, target(&sample)));
    }
    site.apply(&json!({"spec": {"personNamespaceSelector": {}, "oauth2ClientNamespaceSelector": {}, "serviceAccountNamespaceSelector": {}}}));
    for (kubectl, target) in &placed {
        ready(kubectl, target);
    }

    for (path, attribute, expected) in [
        ("person/ines_okoro", "legalname", json!(["Ines Adaeze Okoro"])),
        ("person/ines_okoro", "mail", json!(["ines@example.com", "i.okoro@example.com"])),
        ("person/ines_okoro", "loginshell", json!(["/bin/dash"])),
        ("group/dock_crew", "entry_managed_by", json!(["dock-leads@idm.example.com"])),
        ("group/dock_crew", "auth_password_minimum_length", json!(["16"])),
        ("group/idm_all_persons", "credential_type_minimum", json!(["any"])),
        ("oauth2/tide_charts", "oauth2_rs_sup_scope_map", json!([r#"dock-leads@idm.example.com: {"charts_edit"}"#])),
        ("oauth2/crane-cli", "oauth2_allow_localhost_redirect", json!(["true"])),
        ("service_account/roster_sync", "account_expire", json!(["2044-06-01T00:00:00Z"])),
    ] {
        assert_eq!(site.entry(path)[attribute], expected, "{attribute} of {path}");
    }
    let status = apps.kubectl.get("person/ines-okoro").unwrap()["status"].take();
    let conditions: Vec<_> = status["conditions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|each| format!("{}={}", each["type"], each["status"]))
        .collect();
    assert_eq!(
        conditions.join(" ").replace('"', ""),
        "Ready=True Exists=True Updated=True PosixUpdated=True PosixInitialized=True Credential=False Valid=True"
    );
    assert_eq!(status["gid"], 41001);
    assert_eq!(
        apps.run("get secrets -l app.kubernetes.io/name=kanidm -o jsonpath={.items[*].metadata.name}"),
        "roster-import-token roster-sync-lookup-api-token tide-charts-kanidm-oauth2-credentials"
    );

    let versions = || [&site, &apps].map(|site| site.versions("kaniop,secrets"));
    let before = versions();
    let seen = site.requests().len();
    site.await_resyncs(2);
    let mut requests = site.requests().split_off(seen);
    assert!(requests.iter().any(|request| request == "POST /v1/raw/search"), "{requests:?}");
    requests.retain(|request| !request.starts_with("GET") && request != "POST /v1/raw/search");
    // The agent writes its heartbeat on a clock of its own.
    requests.retain(|request| !(request.starts_with("PUT /v1/group/kaniward-") && request.contains("-beat-")));
    assert_eq!((requests, versions()), (vec![], before));
}

fn changes_reach_kanidm_and_changes_there_are_put_right() {
    let site = Site::sharing_kanidm("changes");
    let kubectl = &site.kubectl;
    let uuid = applied(
        kubectl,
        &site.person("ada", &json!({"personAttributes": {"legalname": "A. L.", "mail": ["a@example.com"]}})),
    );
    let policy = json!({"authSessionExpiry": 900, "credentialTypeMinimum": "attested_passkey"});
    let team = site.group("team", &json!({"members": ["ada", "bob"], "accountPolicy": policy}));
    assert_eq!(held(kubectl, &team, "AwaitingEntries"), "Waiting for bob to exist in Kanidm");
    assert_eq!(site.entry("group/team")["member"], json!(["ada@idm.example.com"]));
    applied(kubectl, &site.person("bob", &json!({})));
    ready(kubectl, "kg/team");
    let claim = |join: &str, value: &str| json!([{"name": "role", "joinStrategy": join, "valuesMap": [{"group": "team", "values": [value]}]}]);
    applied(
        kubectl,
        &site.oauth2(
            "app",
            &json!({"scopeMap": [{"group": "team", "scopes": ["openid", "email"]}], "claimMap": claim("csv", "a")}),
        ),
    );
    applied(kubectl, &site.robot("robot", &json!({})));
    let delegated = |name: &str, until: &str| {
        let attributes = json!({"displayname": name, "entryManagedBy": "team", "accountExpire": until});
        site.robot("delegated", &json!({"serviceAccountAttributes": attributes}))
    };
    applied(kubectl, &delegated("First", "2040-01-01T00:00:00Z"));
    applied(kubectl, &delegated("Second", "2040-01-01T00:00:00Z"));
    held(kubectl, &delegated("Second", "2041-01-01T00:00:00Z"), "NotEntryManager");

    applied(kubectl, &site.person("ada", &json!({"personAttributes": {"mail": ["b@example.com", "a@example.com"]}})));
    applied(kubectl, &site.group("team", &json!({"members": ["bob"], "accountPolicy": {"privilegeExpiry": 60}})));
    applied(kubectl, &site.oauth2("app", &json!({"redirectUrl": [], "scopeMap": [{"group": "team", "scopes": ["openid"]}], "claimMap": claim("ssv", "b")})));
    applied(
        kubectl,
        &site.robot("robot", &json!({"serviceAccountAttributes": {"accountExpire": "2020-01-01T00:00:00Z"}})),
    );
    kubectl.await_condition("kanidmsa/robot", "Valid", "Expired").unwrap();
    let ada = site.entry("person/ada");
    let team = site.entry("group/team");
    let app = site.entry("oauth2/app");
    assert_eq!(json!([ada["legalname"], ada["mail"]]), json!([["A. L."], ["b@example.com", "a@example.com"]]));
    assert_eq!(json!([team["member"], team["authsession_expiry"]]), json!([["bob@idm.example.com"], null]));
    let scopes = json!([r#"team@idm.example.com: {"openid"}"#]);
    let claims = json!([r#"role:team@idm.example.com: :"b""#]);
    assert_eq!(
        json!([app["oauth2_rs_origin"], app["oauth2_rs_scope_map"], app["oauth2_rs_claim_map"]]),
        json!([null, scopes, claims])
    );

    site.call(Method::PATCH, "/v1/person/ada", Some(json!({"attrs": {"name": ["eve"], "displayname": ["Eve"]}})));
    site.call(Method::DELETE, "/v1/group/team", None);
    site.await_entry("person/ada", "uuid", &json!([uuid]));
    site.await_entry("group/team", "uuid", &team["uuid"]);
    site.await_entry("oauth2/app", "oauth2_rs_scope_map", &scopes);
    site.await_entry("oauth2/app", "oauth2_rs_claim_map", &claims);

    site.run("delete person,kg,oauth2,kanidmsa --all");
    for path in ["person/ada", "group/team", "oauth2/app", "service_account/robot"] {
        assert_eq!(site.entry(path), Value::Null, "{path}");
    }
}

fn a_refusal_is_shown_in_kanidms_words_and_delays_nobody() {
    let site = open_site("refusal");
    let with_mail = |name: &str, mail: &str| site.person(name, &json!({"personAttributes": {"mail": [mail]}}));
    // Admission knows only the addresses that resources have.
    let first = json!({"attrs": {"name": ["first"], "displayname": ["First"], "mail": ["same@example.com"]}});
    site.call(Method::POST, "/v1/person", Some(first));
    let mut items: Vec<_> = (0..30).map(|number| site.person(&format!("p{number}"), &json!({}))).collect();
    items.insert(15, with_mail("second", "same@example.com"));
    // So that they are all created in one request.
    site.run("annotate kanidm idm kaniop.rs/paused=true");
    site.await_condition("Progressing", "Paused");
    site.kubectl.send("create", &json!({"apiVersion": "v1", "kind": "List", "items": items})).unwrap();
    site.run("annotate kanidm idm kaniop.rs/paused-");

    let words = site.kubectl.await_condition("person/second", "Exists", "KanidmError").unwrap();
    assert!(words.contains(r#"409: {"conflicting_attributes":["mail"]"#), "{words}");
    site.kubectl
        .await_that("person", |all| {
            all["items"].as_array().unwrap().iter().filter(|each| each["status"]["ready"] == true).count() == 30
        })
        .unwrap();
    let creates = || site.requests().iter().filter(|request| *request == "POST /v1/raw/create").count();
    let before = creates();
    assert!(before < 25, "{before} requests for 31 persons");
    site.await_resyncs(4);
    assert!(creates() - before <= 2, "a refusal is not repeated at every resync");
    applied(&site.kubectl, &with_mail("second", "other@example.com"));
}
