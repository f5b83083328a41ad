//! Entries that change their names.

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    cluster::{PODS, Site, merged},
    identities::{applied, credentials::PASSWORD, held, open_site, ready, target},
};

crate::tests![
    every_kind_keeps_all_that_it_has_through_a_rename_in_any_order,
    a_rename_takes_no_entry_that_the_resource_could_not_manage,
];

const KINDS: [&str; 4] = ["person", "group", "app", "robot"];

/// One resource of each kind, called `<resource>-<kind>`, for the entry `<entry>-<kind>`.
fn resources(site: &Site, resource: &str, entry: &str, former: Option<&str>) -> Vec<Value> {
    let make = |kind: &str| {
        let name = format!("{resource}-{kind}");
        let names = json!({"kanidmName": format!("{entry}-{kind}"), "renamedFrom": former.map(|former| format!("{former}-{kind}"))});
        let with = |more: Value| merged(more, &names);
        match kind {
            "person" => {
                let mail = json!({"mail": ["renamed@example.com"]});
                site.person(&name, &with(json!({"personAttributes": mail, "passwordSecretRef": {"name": "password"}})))
            }
            "group" => {
                site.group(&name, &with(json!({"members": [format!("{entry}-person"), format!("{entry}-robot")]})))
            }
            "app" => site
                .oauth2(&name, &with(json!({"scopeMap": [{"group": format!("{entry}-group"), "scopes": ["openid"]}]}))),
            _ => site.robot(&name, &with(json!({"apiTokens": [{"label": "read"}], "generateCredentials": true}))),
        }
    };
    KINDS.map(make).into()
}

fn credentials(site: &Site, resource: &str) -> [String; 3] {
    [
        ("app-kanidm-oauth2-credentials", "CLIENT_SECRET"),
        ("robot-read-api-token", "token"),
        ("robot-kanidm-service-account-credentials", "password"),
    ]
    .map(|(secret, key)| site.secret(&format!("{resource}-{secret}"), key))
}

fn every_kind_keeps_all_that_it_has_through_a_rename_in_any_order() {
    let site = Site::sharing_kanidm("renames");
    site.kubectl.put_secret("password", &json!({"password": PASSWORD})).unwrap();
    let first = resources(&site, "ra", "ra", None);
    let uuids = site.apply_all(&first);
    let secrets = credentials(&site, "ra");
    // One group that Git does not know, and one whose list keeps the first name.
    site.call(
        Method::POST,
        "/v1/group",
        Some(json!({"attrs": {"name": ["r-by-hand"], "member": ["ra-person", "ra-group"]}})),
    );
    let check = |objects: &[Value], resource: &str, entry: &str| {
        let found: Vec<_> = objects.iter().map(|object| ready(&site.kubectl, &target(object))).collect();
        assert_eq!((found, credentials(&site, resource)), (uuids.clone(), secrets.clone()), "{entry}");
        assert_eq!(site.members("r-by-hand"), [format!("{entry}-group"), format!("{entry}-person")]);
        assert_eq!(site.members(&format!("{entry}-group")), [format!("{entry}-person"), format!("{entry}-robot")]);
        site.client(PODS[0]).unwrap().login(&format!("{entry}-person"), PASSWORD).unwrap();
    };
    let delete =
        |objects: &[Value]| site.run(&format!("delete {}", objects.iter().map(target).collect::<Vec<_>>().join(" ")));

    let denial = site.kubectl.offer("apply", &resources(&site, "ra", "rb", None)[0]).unwrap().stderr;
    assert!(denial.contains("add renamedFrom: \"ra-person\""), "{denial}");
    applied(&site.kubectl, &site.group("r-stale", &json!({"members": ["ra-person"]})));
    let same = resources(&site, "ra", "rb", Some("ra"));
    site.apply_all(&same);
    check(&same, "ra", "rb");
    site.await_resyncs(1);
    assert_eq!(site.members("r-stale"), ["rb-person"]);
    site.apply_all(&first);
    check(&first, "ra", "ra");

    let new_first = resources(&site, "rc", "rc", Some("ra"));
    for object in &new_first {
        assert!(held(&site.kubectl, object, "AwaitingRename").contains("once that resource is deleted"));
    }
    delete(&first);
    check(&new_first, "rc", "rc");
    assert_eq!(site.events("Deleted"), "");

    let old_first = resources(&site, "rd", "rd", Some("rc"));
    delete(&new_first);
    site.apply_all(&old_first);
    check(&old_first, "rd", "rd");

    let tidied = resources(&site, "rd", "rd", None);
    site.apply_all(&tidied);
    check(&tidied, "rd", "rd");
    assert_eq!(site.events("PasswordSet").matches("Set the password").count(), 1);
    delete(&tidied);
    assert!(site.entry("person/rd-person").is_null(), "it is still the resource's own");
}

fn a_rename_takes_no_entry_that_the_resource_could_not_manage() {
    let site = open_site("rename-guards");
    let tenant = site.neighbour("rename-tenant");
    let thief = |name: &str, former: &str| site.person(name, &json!({"renamedFrom": former}));
    site.create_person(PODS[0], "by-hand");
    applied(&site.kubectl, &site.person("kept", &json!({"deletionPolicy": "Retain"})));
    applied(&site.kubectl, &site.person("leaver", &json!({})));
    held(&tenant.kubectl, &thief("one", "by-hand"), "EntryExists");
    held(&tenant.kubectl, &thief("two", "kept"), "AwaitingRename");
    held(&tenant.kubectl, &thief("three", "leaver"), "AwaitingRename");
    site.run("delete person kept leaver");
    tenant.kubectl.await_condition("person/two", "Ready", "EntryExists").unwrap();
    ready(&tenant.kubectl, "person/three");
    let recycled = site.call_as("admin", Method::GET, "/v1/recycle_bin", None).to_string();
    assert!(recycled.contains("leaver") && !site.entry("person/kept").is_null(), "{recycled}");
    assert!(site.kubectl.offer("apply", &thief("four", "idm_admin")).unwrap().stderr.contains("[entry-reserved]"));

    let uuid = site.entry("person/by-hand")["uuid"][0].take();
    held(&site.kubectl, &site.group("five", &json!({"renamedFrom": "by-hand"})), "NameTaken");
    site.run("delete kg five");
    tenant.run("delete person one");
    // Of two that would rename one entry, one gets it and the other a new one.
    let mut uuids = site.apply_all(&[thief("six", "by-hand"), thief("seven", "by-hand")]);
    uuids.retain(|own| *own == uuid);
    assert_eq!(uuids.len(), 1);

    // Lists may still have the name of an entry that was renamed or deleted.
    assert!(held(&tenant.kubectl, &site.person("by-hand", &json!({})), "NameTaken").contains("Remove renamedFrom"));
    applied(&site.kubectl, &site.person("gone", &json!({})));
    site.run("delete person gone");
    let grab = site.person("three", &json!({"kanidmName": "gone", "renamedFrom": "three"}));
    held(&tenant.kubectl, &grab, "NameTaken");
    assert!(site.entry("person/gone").is_null());
}
