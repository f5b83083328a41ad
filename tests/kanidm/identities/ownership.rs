//! Nobody loses an account by accident, and no tenant gets one that is not its own.

use reqwest::Method;
use serde_json::{Value, json};

use super::{
    applied,
    credentials::{CLIENT_SECRET, PASSWORD},
    held, open_site, ready, target,
};
use crate::{
    cluster::{IDM, PODS, Site, adopting, merged},
    operator::{REVIVE_WINDOW, while_operator_is_down},
};

crate::tests![
    a_forced_replace_costs_nothing,
    a_late_return_waits_for_a_decision,
    only_what_was_created_is_deleted_unless_the_policy_says_otherwise,
    a_tenant_keeps_its_own_entries_through_a_restore_and_gets_no_others,
    a_retained_entry_keeps_its_record_and_tokens_through_an_outage,
    ; alone: of_two_that_race_for_a_name_the_older_wins,
    deleting_a_crd_erases_nothing,
];

fn a_forced_replace_costs_nothing() {
    let site = open_site("forced");
    let tenant = site.neighbour("forced-tenant");
    applied(&site.kubectl, &site.lenient_policy());
    tenant.kubectl.put_secret("ada", &json!({"password": PASSWORD})).unwrap();
    applied(&tenant.kubectl, &site.person("ada", &json!({"passwordSecretRef": {"name": "ada"}})));
    let objects = [
        site.person("ada", &json!({})),
        site.group("team", &json!({})),
        site.oauth2("app", &json!({"scopeMap": [{"group": "team", "scopes": ["openid"]}]})),
        site.robot("robot", &json!({"apiTokens": [{"label": "read"}], "generateCredentials": true})),
        site.person("kept", &json!({"deletionPolicy": "Retain"})),
    ];
    let uuids = objects.each_ref().map(|object| applied(&tenant.kubectl, object));
    site.call(Method::POST, "/v1/group/team/_attr/member", Some(json!(["ada"])));
    let secrets = || {
        [
            (CLIENT_SECRET, "CLIENT_SECRET"),
            ("robot-read-api-token", "token"),
            ("robot-kanidm-service-account-credentials", "password"),
        ]
        .map(|(name, key)| tenant.secret(name, key))
    };
    let before = secrets();

    // Argo CD with Replace and Force: a DELETE, and then a CREATE that carries the markers.
    let markers = json!({"metadata": {"annotations": {"argocd.argoproj.io/sync-options": "Replace=true,Force=true"}}});
    for (object, uuid) in objects.iter().zip(uuids) {
        tenant.kubectl.send("replace --force", &merged(object.clone(), &markers)).unwrap();
        assert_eq!(ready(&tenant.kubectl, &target(object)), uuid, "{}", target(object));
    }
    assert_eq!(secrets(), before);
    assert!(site.accepts(&before[1]));
    site.client(PODS[0]).unwrap().login("ada", PASSWORD).unwrap();
    assert_eq!(site.entry("group/team")["member"], json!(["ada@idm.example.com"]));
    assert_eq!(site.entry("oauth2/app")["oauth2_rs_scope_map"], json!([r#"team@idm.example.com: {"openid"}"#]));
    assert_eq!(site.run("get secrets -l kaniop.rs/secret-type=departed-identity -o name"), "");

    // Deleting a group takes it off every entry that it manages.
    let led = site.robot("led", &json!({"serviceAccountAttributes": {"entryManagedBy": "team"}}));
    applied(&tenant.kubectl, &led);
    tenant.kubectl.send("replace --force", &objects[1]).unwrap();
    site.await_entry("service_account/led", "entry_managed_by", &json!(["team@idm.example.com"]));

    tenant.run("delete kanidmsa robot");
    assert!(!site.accepts(&before[1]), "offboarding takes effect at once");
    tenant.kubectl.await_gone("secret/robot-read-api-token").unwrap();
}

fn a_late_return_waits_for_a_decision() {
    let site = Site::sharing_kanidm("late");
    let persons = ["revived", "replaced"].map(|name| site.person(name, &json!({})));
    let uuids = persons.each_ref().map(|person| applied(&site.kubectl, person));
    site.run("delete person --all");
    std::thread::sleep(REVIVE_WINDOW + REVIVE_WINDOW / 10);
    for ((person, uuid), revives) in persons.iter().zip(uuids).zip([true, false]) {
        assert!(held(&site.kubectl, person, "AwaitingRevive").contains("kaniop.rs/revive"));
        site.run(&format!("annotate {} kaniop.rs/revive={revives}", target(person)));
        assert_eq!(ready(&site.kubectl, &target(person)) == uuid, revives);
    }
}

fn only_what_was_created_is_deleted_unless_the_policy_says_otherwise() {
    let site = open_site("policy");
    site.create_person(PODS[0], "found");
    // The controller's table tests have the other combinations.
    for (name, policy, stays) in
        [("found", Value::Null, true), ("made", Value::Null, false), ("retained", json!("Retain"), true)]
    {
        applied(&site.kubectl, &site.person(name, &json!({"deletionPolicy": policy})));
        let reply = site.kubectl.feed(&format!("delete person {name}"), "").unwrap();
        assert_eq!(reply.stderr.contains("[entry-kept]"), name == "found", "{reply:?}");
        assert_eq!(site.has_person(PODS[0], name).unwrap(), stays, "{name}");
    }

    applied(
        &site.kubectl,
        &site.group("admins", &json!({"kanidmName": "idm_admins", "members": ["found"], "deletionPolicy": "Delete"})),
    );
    site.run("delete kg admins");
    applied(&site.kubectl, &site.person("last", &json!({})));
    assert_eq!(site.entry("group/idm_admins")["member"].as_array().unwrap().len(), 3, "found, idm_admin and Kaniward");
}

/// An object as Velero restores it.
pub fn restored(object: Value) -> Value {
    merged(
        object,
        &json!({"status": null, "metadata": {"uid": null, "resourceVersion": null, "creationTimestamp": null}}),
    )
}

fn a_tenant_keeps_its_own_entries_through_a_restore_and_gets_no_others() {
    let site = open_site("tenancy");
    let tenant = site.neighbour("tenancy-a");
    let uuid = applied(&tenant.kubectl, &site.person("ada", &json!({})));
    let backup = restored(tenant.kubectl.get("person/ada").unwrap());

    site.create_person(PODS[0], "boss");
    let forged = backup["metadata"]["annotations"]["kaniop.rs/entry"]
        .as_str()
        .unwrap()
        .replace(&uuid, site.entry("person/boss")["uuid"][0].as_str().unwrap());
    let thief = site.person("boss", &json!({"personAttributes": {"displayname": "Mine"}, "deletionPolicy": "Delete"}));
    let finalizers = &backup["metadata"]["finalizers"];
    held(
        &tenant.kubectl,
        &merged(thief, &json!({"metadata": {"finalizers": finalizers, "annotations": {"kaniop.rs/entry": forged}}})),
        "EntryExists",
    );
    tenant.run("delete person boss");
    assert_eq!(site.entry("person/boss")["displayname"], json!(["boss"]));

    // The namespace goes, and the Kanidm too, with every record that Kubernetes had.
    let namespace = &tenant.kubectl.namespace;
    let spec = site.kubectl.get(IDM).unwrap()["spec"].take();
    tenant.run(&format!("delete namespace {namespace}"));
    assert!(site.has_person(PODS[0], "ada").unwrap());
    let local = applied(&site.kubectl, &site.person("local", &json!({})));
    site.delete();
    site.run("delete person local");
    site.run("delete secrets -l kaniop.rs/secret-type=departed-identity");
    tenant.run(&format!("create namespace {namespace}"));
    tenant.kubectl.send("create", &backup).unwrap();
    site.apply(&merged(adopting(), &json!({"spec": spec})));
    assert_eq!(ready(&tenant.kubectl, "person/ada"), uuid);
    assert_eq!(site.entry("person/local")["uuid"], json!([local]));
    tenant.run("delete person ada");
    assert!(!site.has_person(PODS[0], "ada").unwrap(), "it still counts as created");

    applied(&site.kubectl, &site.person("gone", &json!({})));
    site.run("delete person gone");
    // Creation times are whole seconds, and one from the same second is taken for a competitor that was waiting.
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert!(held(&tenant.kubectl, &site.person("gone", &json!({})), "NameTaken").contains("recycle bin"));

    site.change(&json!({"adoptionNamespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}}));
    applied(&tenant.kubectl, &site.person("boss", &json!({})));
}

fn of_two_that_race_for_a_name_the_older_wins() {
    open_site("race").alone(|site, operator| {
        while_operator_is_down(operator, || {
            let hooks = "validatingwebhookconfiguration/kaniward mutatingwebhookconfiguration/kaniward";
            let saved = operator.get(hooks).unwrap();
            operator.run(&format!("delete {hooks}")).unwrap();
            for object in [site.group("older", &json!({"kanidmName": "ada"})), site.person("ada", &json!({}))] {
                kaniward_harness::eventually("the hooks to lapse", || site.kubectl.send("create", &object)).unwrap();
                std::thread::sleep(std::time::Duration::from_secs(1));
            }
            for hook in saved["items"].as_array().unwrap() {
                operator.send("create", &restored(hook.clone())).unwrap();
            }
        });
        let uuid = ready(&site.kubectl, "kg/older");
        let message = site.kubectl.await_condition("person/ada", "Ready", "NameTaken").unwrap();
        assert!(message.ends_with(r#"/older already has the name "ada""#), "{message}");
        site.kubectl.send("replace --force", &site.group("older", &json!({"kanidmName": "ada"}))).unwrap();
        assert_eq!(ready(&site.kubectl, "kg/older"), uuid, "the loser does not slip in");
        site.run("delete kg older");
        ready(&site.kubectl, "person/ada");
    });
}

fn a_retained_entry_keeps_its_record_and_tokens_through_an_outage() {
    let site = open_site("outage");
    let tenant = site.neighbour("outage-tenant");
    let robot = site.robot("robot", &json!({"apiTokens": [{"label": "read"}], "deletionPolicy": "Retain"}));
    let uuid = applied(&tenant.kubectl, &robot);
    let token = tenant.secret("robot-read-api-token", "token");
    site.run(&format!("annotate {IDM} kaniop.rs/paused=true"));
    held(&tenant.kubectl, &site.person("witness", &json!({})), "KanidmUnavailable");
    tenant.run("delete kanidmsa robot");
    tenant.kubectl.await_gone("secret/robot-read-api-token").unwrap();
    site.run(&format!("annotate {IDM} kaniop.rs/paused-"));
    assert_eq!((applied(&tenant.kubectl, &robot), tenant.secret("robot-read-api-token", "token")), (uuid, token));
}

fn deleting_a_crd_erases_nothing() {
    open_site("crd").alone(|site: &Site, operator| {
        let tenant = site.neighbour("crd-tenant");
        let group = site.group("team", &json!({}));
        let uuid = applied(&tenant.kubectl, &group);
        operator.run("annotate crd kanidmgroups.kaniop.rs kaniop.rs/allow-delete=true").unwrap();
        operator.run("delete crd kanidmgroups.kaniop.rs --timeout=120s").unwrap();
        // Kaniward installs its CRDs when it starts.
        while_operator_is_down(operator, || {});
        assert_eq!(site.entry("group/team")["uuid"], json!([uuid]));
        assert_eq!(applied(&tenant.kubectl, &group), uuid);
    });
}
