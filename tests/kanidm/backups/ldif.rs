//! Exports as LDIF.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use kaniward_harness::Reply;
use serde_json::json;

use crate::{
    cluster::Site,
    identities::{applied, ready},
};

crate::tests![an_export_is_ldif_to_openldap_and_imports_again];

/// OpenLDAP's `ldapmodify`.
pub const LDAPMODIFY: &str = "KANIWARD_E2E_LDAPMODIFY";

fn piped(command: &mut Command, input: &[u8]) -> Reply {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    child.wait_with_output().unwrap().into()
}

fn an_export_is_ldif_to_openldap_and_imports_again() {
    let site = Site::running("ldif", &json!({}));
    let attributes = json!({
        "displayname": format!("Zoë {}", "Long ".repeat(20).trim()),
        "mail": ["z@example.com", "a@example.com"],
        "accountExpire": "2040-01-01T00:00:00Z",
    });
    let person = site.person(
        "zoe",
        &json!({"personAttributes": attributes, "posixAttributes": {"gidnumber": 70_000, "loginshell": "/bin/sh"}}),
    );
    for object in [
        &person,
        &site.group("team", &json!({"members": ["witness", "zoe"]})),
        &site.robot("robot", &json!({"generateCredentials": true})),
    ] {
        applied(&site.kubectl, object);
    }
    let ldif = site.exported(&site.complete(&Site::backup("archive", &json!({"format": "ldif"}))), "ldifFile");

    // With -n it only parses, and connects to nothing.
    let parsed = piped(Command::new(std::env::var_os(LDAPMODIFY).unwrap()).args(["-a", "-n", "-v"]), &ldif);
    let entries: Vec<_> =
        parsed.stdout.lines().filter_map(|line| line.strip_prefix("!adding new entry \"")?.split(',').next()).collect();
    assert!(parsed.ok && entries == ["uid=robot", "uid=witness", "uid=zoe", "cn=team"], "{parsed:#?}");
    assert!(!parsed.stdout.to_lowercase().contains("argon") && !parsed.stdout.contains("credential"));

    let imported = piped(Command::new(env!("CARGO_BIN_EXE_kaniward")).args(["import", "-"]), &ldif);
    assert!(imported.stderr.contains("uid=robot,ou=services,dc=idm,dc=example,dc=com: left out"), "{imported:#?}");
    let other = site.neighbour("ldif-import");
    other.apply(&json!({}));
    other.kubectl.feed("apply -f -", &imported.stdout).unwrap();
    ready(&other.kubectl, "kg/team");
    ready(&other.kubectl, "person/zoe");
    for (entry, attributes) in [
        ("person/zoe", &["displayname", "mail", "gidnumber", "loginshell", "account_expire"][..]),
        ("group/team", &["member"]),
    ] {
        let sorted = |site: &Site, attribute: &str| {
            let mut values: Vec<String> = serde_json::from_value(site.entry(entry)[attribute].take()).unwrap();
            values[usize::from(attribute == "mail")..].sort();
            values
        };
        for attribute in attributes {
            assert_eq!(sorted(&other, attribute), sorted(&site, attribute));
        }
    }
}
