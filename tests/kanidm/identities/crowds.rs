//! One change among many.

use kaniward_client::kanidm::parts::{Part, Sample, divide};
use kaniward_directory::Class;
use kaniward_harness::until;
use reqwest::Method;
use serde_json::{Value, json};

use super::{applied, held, open_site};
use crate::{
    client::block_on,
    cluster::{PODS, Site},
    operator::{RESYNC, install, install_with},
};

crate::tests![
    a_lock_and_an_edit_overtake_an_import,
    a_group_that_waits_for_many_keeps_a_member_that_was_made_in_kanidm,
    among_a_thousand_service_accounts_drift_and_a_lost_secret_are_still_put_right,
    the_parts_of_a_directory_have_each_entry_once,
    an_export_beside_large_resources_reads_in_parts_and_finds_the_same,
    past_the_limit_a_new_identity_is_denied_and_a_lock_still_gets_through,
];

fn a_lock_and_an_edit_overtake_an_import() {
    const IMPORTED: usize = 500;
    let site = open_site("overtaking");
    for name in ["leaver", "mover"] {
        applied(&site.kubectl, &site.person(name, &json!({})));
    }
    site.run("annotate kanidm idm kaniop.rs/paused=true");
    site.await_condition("Progressing", "Paused");
    // Those who have left long ago come as disabled, and must not pass for urgent locks.
    let imported = |number: usize| site.person(&format!("p{number}"), &json!({"disabled": !number.is_multiple_of(5)}));
    let items: Vec<_> = (0..IMPORTED).map(imported).collect();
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

/// Creates entries in Kanidm itself, which is much quicker than through resources.
fn create_entries(site: &Site, count: usize, attributes: impl Fn(usize) -> Value) {
    let entries: Vec<_> = (0..count).map(|number| json!({"attrs": attributes(number)})).collect();
    site.call(Method::POST, "/v1/raw/create", Some(json!({"entries": entries})));
}

fn create_persons(site: &Site, count: usize, name: impl Fn(usize) -> String) {
    let class = ["object", "account", "person"];
    create_entries(site, count, |number| json!({"class": class, "name": [name(number)], "displayname": ["P"]}));
}

fn among_a_thousand_service_accounts_drift_and_a_lost_secret_are_still_put_right() {
    let site = open_site("many-accounts");
    create_entries(&site, 1100, |number| {
        let class = ["object", "account", "service_account"];
        json!({"class": class, "name": [format!("svc-{number}")], "displayname": ["S"], "entry_managed_by": ["idm_admin"]})
    });
    let expiry = "2099-01-01T00:00:00Z";
    let spec = json!({"serviceAccountAttributes": {"accountExpire": expiry}, "apiTokens": [{"label": "ci"}]});
    applied(&site.kubectl, &site.robot("svc-5000", &spec));
    let token = || site.kubectl.get("kanidmserviceaccount/svc-5000").unwrap()["status"]["apiTokens"][0].clone();
    site.await_resyncs(2);

    let seen = site.requests().len();
    site.await_resyncs(1);
    let requests = site.requests().split_off(seen);
    let count = |end: &str| requests.iter().filter(|request| request.ends_with(end)).count();
    // Asking for them by name would take 40 searches.
    assert!(count("/v1/raw/search") < 10 * count("/_basic_secret"), "{requests:?}");

    // Only the manager sees an expiry, so this shows that the searches find the account.
    site.call(Method::DELETE, "/v1/service_account/svc-5000/_attr/account_expire", None);
    site.await_entry("service_account/svc-5000", "account_expire", &json!([expiry]));

    let first = token();
    site.run(&format!("delete secret {}", first["secretName"].as_str().unwrap()));
    until("a token for the lost one", || Ok(token()["tokenId"] != first["tokenId"])).unwrap();
    site.await_resyncs(1);
    let second = token();
    let path = format!("/v1/service_account/svc-5000/_api_token/{}", second["tokenId"].as_str().unwrap());
    site.call(Method::DELETE, &path, None);
    site.await_resyncs(2);
    assert_ne!(token()["tokenId"], second["tokenId"]);
}

fn the_parts_of_a_directory_have_each_entry_once() {
    let site = open_site("parts");
    create_persons(&site, 500, |number| format!("p.{number}-x"));
    let client = site.client(PODS[0]).unwrap();
    let session = client.login("idm_admin", &site.password("idm_admin").unwrap()).unwrap();
    let names_in = |part: &Part| {
        block_on(client.server.scan(&session.token, &Class::IDENTITIES, part, |entry| entry.name().to_owned())).unwrap()
    };
    let mut whole = names_in(&Part::default());
    whole.sort();
    assert!(whole.len() > 500);

    // Names of one character give the longest filters that there can be.
    let letters: Vec<_> = ('a'..='z').map(String::from).collect();
    for (expected, limit) in [(&whole, 20), (&letters, 0)] {
        let parts = divide(expected.iter().map(|name| Sample::new(name, 1)).collect(), limit);
        let mut found: Vec<_> = parts.iter().flat_map(names_in).collect();
        found.sort();
        assert!(parts.len() > 20);
        assert_eq!(found, whole);
    }
}

fn an_export_beside_large_resources_reads_in_parts_and_finds_the_same() {
    let site = open_site("export-in-parts");
    create_persons(&site, 100, |number| format!("p{number}"));
    // From here on, every search is the command's.
    site.run("annotate kanidm idm kaniop.rs/paused=true");
    site.await_condition("Progressing", "Paused");
    let searches = || site.requests().iter().filter(|request| request.ends_with("/v1/raw/search")).count();
    let whole = site.kaniward("export idm", "");
    assert!(whole.contains("p99"), "{whole}");

    // Between them these weigh as much as 12,000 persons.
    let members: Vec<_> = (0..80_000).map(|number| format!("m{number}")).collect();
    for name in ["staff", "students", "alumni"] {
        site.kubectl.send("create", &site.group(name, &json!({"members": members}))).unwrap();
    }
    let before = searches();
    assert_eq!(site.kaniward("export idm", ""), whole);
    until("a search for each part", || Ok(searches() >= before + 4)).unwrap();
}

fn past_the_limit_a_new_identity_is_denied_and_a_lock_still_gets_through() {
    let mut site = open_site("over-limit");
    applied(&site.kubectl, &site.person("leaver", &json!({})));
    create_persons(&site, 2000, |number| format!("p{number}"));
    site.alone(|site, operator| {
        install_with(operator, RESYNC, &["--set=maxIdentities=100"]);
        let members: Vec<_> = (0..2000).map(|number| format!("p{number}")).collect();
        let large = site.group("large", &json!({"members": members}));
        operator.await_that("pods", |pods| pods["items"].as_array().is_some_and(|pods| pods.len() == 2)).unwrap();
        let denial = format!("{:#}", site.kubectl.send("create", &large).unwrap_err());
        assert!(denial.contains("has memory for 100") && denial.contains("[too-many-identities]"), "{denial}");

        // The entries that have no resource are too many as well, so there is no copy of the directory.
        let message = site.await_condition("DirectorySynced", "ResyncFailing");
        assert!(message.contains("entries need more memory than maxIdentities: 100 allows"), "{message}");
        site.kubectl.patch("person/leaver", &json!({"spec": {"disabled": true}})).unwrap();
        site.await_entry("person/leaver", "account_expire", &json!(["1970-01-01T00:00:01Z"]));

        install(operator, RESYNC);
        site.await_condition("DirectorySynced", "Synced");
    });
}
