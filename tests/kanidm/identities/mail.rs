//! The real mail sender, and a relay in this process.

use std::{fs, path::PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD};
use kaniward_harness::{Mailbox, TestCertificate, until};
use reqwest::Method;
use serde_json::json;

use super::applied;
use crate::cluster::{IDM, LAB_NODE, Site};

crate::tests![the_mail_sender_delivers_follows_its_login_and_goes_with_its_field];

/// The folder with the lab's certificate for its node, which the sender's image trusts.
pub const VARIABLE: &str = "KANIWARD_E2E_RELAY_CERTIFICATES";

fn start_relay() -> Mailbox {
    let folder = PathBuf::from(std::env::var_os(VARIABLE).unwrap());
    let [authority, certificate, key] =
        ["ca.crt", "node.crt", "node.key"].map(|name| fs::read_to_string(folder.join(name)).unwrap());
    // Before 1.11 the sender knows no other port.
    Mailbox::serve(format!("{LAB_NODE}:465").parse().unwrap(), &TestCertificate { authority, certificate, key })
        .unwrap()
}

fn the_mail_sender_delivers_follows_its_login_and_goes_with_its_field() {
    let mailbox = start_relay();
    let mut site = Site::new("mail");
    // The sender calls Kanidm at its origin.
    let domain = format!("idm.{}.svc.cluster.local", site.kubectl.namespace);
    site.tls = TestCertificate::new(&domain).unwrap();
    let tls = json!({"tls.crt": site.tls.certificate, "tls.key": site.tls.key, "ca.crt": site.tls.authority});
    site.kubectl.put_secret("idm-tls", &tls).unwrap();
    let sender = json!({
        "relay": format!("smtps://{LAB_NODE}"),
        "fromAddress": "idm@example.com",
        "credentialsSecret": {"name": "relay"},
        "queuePollIntervalSeconds": 1,
    });
    site.apply(&json!({"spec": {"domain": domain, "origin": format!("https://{domain}:8443"), "mailSender": sender}}));
    site.await_condition("MailSenderReady", "MailSecretMissing");
    applied(&site.kubectl, &site.person("ada", &json!({"personAttributes": {"mail": ["ada@example.com"]}})));

    let token = || {
        let settings: toml::Table = site.secret("idm-mail-sender-config", "mail-sender.toml").parse().unwrap();
        settings["token"].as_str().unwrap().to_owned()
    };
    let mut tokens = vec![];
    for password in ["a\"b", "new"] {
        site.kubectl.put_secret("relay", &json!({"username": "idm", "password": password})).unwrap();
        let login = format!("AUTH PLAIN {}", BASE64_STANDARD.encode(format!("\0idm\0{password}")));
        // It connects only when it has a message, and the one with the old login may still take some.
        until("a message under this login", || {
            site.call(Method::GET, "/scim/v1/Person/ada/_message/_send_test", None);
            std::thread::sleep(std::time::Duration::from_secs(2));
            Ok(mailbox.transcript().split_once(&login).is_some_and(|(_, rest)| rest.contains("\r\n.\r\n")))
        })
        .unwrap();
        site.await_condition("MailSenderReady", "Running");
        tokens.push(token());
    }
    assert_eq!(tokens[0], tokens[1]);
    let transcript = mailbox.transcript();
    assert!(transcript.contains("MAIL FROM:<idm@example.com>\r\nRCPT TO:<ada@example.com>"), "{transcript}");

    site.change(&json!({"mailSender": null}));
    site.kubectl.await_gone("deployment/idm-mail-sender secret/idm-mail-sender-config").unwrap();
    assert!(!site.accepts(&tokens[0]) && site.kubectl.get(IDM).unwrap()["status"]["mailSender"].is_null());
}
