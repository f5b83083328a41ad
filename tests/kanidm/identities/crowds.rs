//! One change among many.

use kaniward_harness::until;
use reqwest::Method;
use serde_json::{Value, json};

use super::{applied, held, open_site};

crate::tests![
    a_lock_and_an_edit_overtake_an_import,
    a_group_that_waits_for_many_keeps_a_member_that_was_made_in_kanidm
];

fn a_lock_and_an_edit_overtake_an_import() {
    const IMPORTED: usize = 500;
    let site = open_site("overtaking");
    for name in ["leaver", "mover"] {
        applied(&site.kubectl, &site.person(name, &json!({})));
    }
    site.run("annotate kanidm idm kaniop.rs/paused=true");
    site.await_condition("Progressing", "Paused");
    let items: Vec<_> = (0..IMPORTED).map(|number| site.person(&format!("p{number}"), &json!({}))).collect();
    site.kubectl.send("create", &json!({"apiVersion": "v1", "kind": "List", "items": items})).unwrap();
    let is_done = |person: &Value| {
        person["status"]["ready"] == true && person["status"]["observedGeneration"] == person["metadata"]["generation"]
    };
    site.kubectl.patch("person/leaver", &json!({"spec": {"disabled": true}})).unwrap();
    site.kubectl.patch("person/mover", &json!({"spec": {"personAttributes": {"displayname": "Moved"}}})).unwrap();
    // By now each status says that the Kanidm is paused, for the present generation.
    site.kubectl.await_condition("person/mover", "Ready", "KanidmUnavailable").unwrap();
    site.run("annotate kanidm idm kaniop.rs/paused-");

    until("every person", || Ok(site.kubectl.list("person")?.iter().all(is_done))).unwrap();
    // The versions are etcd's revisions, so they give the order in which the resources were finished.
    let mut persons = site.kubectl.list("person").unwrap();
    persons.sort_by_key(|person| person["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap());
    for name in ["leaver", "mover"] {
        let place = persons.iter().position(|person| person["metadata"]["name"] == name).unwrap();
        assert!(place < IMPORTED / 2, "{name} came after {place} others");
    }
}

fn a_group_that_waits_for_many_keeps_a_member_that_was_made_in_kanidm() {
    let site = open_site("many-missing");
    let members: Vec<_> = (0..100).map(|number| format!("m{number}")).chain(["zed".to_owned()]).collect();
    held(&site.kubectl, &site.group("team", &json!({"members": members})), "AwaitingEntries");

    site.await_resyncs(0);
    site.call(Method::POST, "/v1/person", Some(json!({"attrs": {"name": ["zed"], "displayname": ["Zed"]}})));
    site.call(Method::POST, "/v1/group/team/_attr/member", Some(json!(["zed"])));
    site.kubectl.patch("kanidmgroup/team", &json!({"spec": {"description": "Edited"}})).unwrap();
    site.await_entry("group/team", "description", &json!(["Edited"]));
    site.await_resyncs(1);
    assert_eq!(site.entry("group/team")["member"], json!(["zed@idm.example.com"]));
    for reason in ["Updated", "GrantReverted", "DriftCorrected"] {
        let events = site.events(reason);
        assert!(!events.contains("zed"), "{events}");
    }
}
