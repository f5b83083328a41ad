//! Backups and restores by an agent on loopback.

use std::io::Read;

use kaniward_client::agent::Order;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{client::block_on, node::Node};

crate::tests![a_backup_with_dangling_references_restores_and_the_cures_that_are_named_work];

const GONE: &str = "aaaaaaaa-0000-4000-8000-000000000000";

impl Node {
    fn export(&self) -> Value {
        let file = block_on(self.agent().export(&self.domain())).unwrap();
        let mut text = String::new();
        flate2::read::GzDecoder::new(&file[..]).read_to_string(&mut text).unwrap();
        serde_json::from_str(&text).unwrap()
    }

    fn restore(&self, backup: &Value) {
        let file = backup.to_string().into_bytes();
        let checksum = kaniward_certs::sha256(&file);
        block_on(self.agent().stage(file)).unwrap();
        self.begin_epoch("restored");
        self.order(&Order::Restore { epoch: "restored".to_owned(), checksum }).unwrap();
    }

    fn dangling_references(&self) -> Vec<String> {
        self.order(&Order::CheckReferences { domain_uuid: self.domain() }).unwrap();
        self.await_report(|_| true).references.unwrap().dangling
    }
}

/// Gives an entry of a backup another attribute.
fn add(backup: &mut Value, name: &str, attribute: &str, values: Value) {
    let mut entries = backup["entries"].as_array_mut().unwrap().iter_mut().map(|entry| &mut entry["ent"]["V3"]);
    let entry = entries.find(|entry| entry["attrs"]["name"]["N8"][0] == name).unwrap();
    entry["attrs"][attribute] = values;
    let changes = &mut entry["changestate"]["V1Live"]["changes"];
    changes[attribute] = changes["name"].clone();
}

fn a_backup_with_dangling_references_restores_and_the_cures_that_are_named_work() {
    let node = Node::start();
    let password = node.recover();
    node.pin();
    let client = node.client();
    let session = client.login("idm_admin", &password).unwrap();
    session.create_person("idle").unwrap();
    session.call(Method::POST, "/v1/group", Some(json!({"attrs": {"name": ["team"]}}))).unwrap();
    assert_eq!(node.dangling_references(), [""; 0]);

    // What is left two weeks after an OAuth2 client was deleted.
    let mut backup = node.export();
    let revoked = json!({"ra": {"t": {"secs": 1_700_000_000, "nanos": 0}, "s": GONE}});
    let left = json!({"V3": {"u": GONE, "p": null, "e": revoked, "i": "2023-01-01T00:00:00Z", "r": GONE}});
    add(&mut backup, "idle", "oauth2_session", json!({"OZ": [left]}));
    add(&mut backup, "team", "member", json!({"RF": [GONE]}));
    node.restore(&backup);
    let expected = [
        format!(
            "The member of team names {GONE}, which is gone, so no server can be refreshed. Remove that value by its UUID"
        ),
        format!(
            "idle has a session with the deleted OAuth2 client {GONE}, so no server can be refreshed. Make any change to that account"
        ),
    ];
    assert_eq!(node.dangling_references(), expected);

    let consumer = Node::start();
    node.supply(&consumer);
    let refresh = || {
        let database = consumer.await_report(|report| report.database.is_some()).database.unwrap();
        let domain_uuid = Some(node.domain());
        consumer.order(&Order::Refresh { database, supplier: node.link(), domain_uuid, ticket: None }).map(drop)
    };
    let refusal = refresh().unwrap_err();
    assert!(refusal.contains("did not supply its database"), "{refusal}");

    let session = client.login("idm_admin", &password).unwrap();
    session.call(Method::PATCH, "/v1/person/idle", Some(json!({"attrs": {"displayname": ["Idle"]}}))).unwrap();
    session.call(Method::DELETE, "/v1/group/team/_attr/member", Some(json!([GONE]))).unwrap();
    assert_eq!(node.dangling_references(), [""; 0]);
    refresh().unwrap();
}
