//! What an agent reports, and the orders that it takes.

use jiff::Timestamp;
use kaniward_certs::{Authority, Purpose};
use kaniward_client::{
    agent::{Account, Order},
    kanidm::Login,
};
use kaniward_harness::{TestCertificate, eventually, http_get};

use crate::{
    client::block_on,
    node::{HOUR, Node, identity},
};

crate::tests![
    a_node_is_ready_only_as_a_member_with_a_password,
    logins_tell_a_wrong_password_from_a_right_one,
    a_new_database_has_its_indexes,
    only_this_kanidms_operator_is_heard,
    a_new_certificate_is_served_in_place_and_a_bad_one_is_not,
    orders_are_refused_unless_the_state_is_as_expected,
    a_server_that_cannot_start_is_reported_and_started_once_it_can,
    a_refresh_happens_whole_or_not_at_all,
    a_certificate_is_renewed_once_and_the_upgrade_check_runs,
];

fn a_node_is_ready_only_as_a_member_with_a_password() {
    let mut node = Node::start();
    let pin = |uuid: &str| node.scratch.write("kaniward/inbox/domain-uuid", uuid).unwrap();
    node.client().ping().unwrap();
    pin(&node.domain());
    node.await_report(|report| report.pin.is_some());
    node.await_readiness("no admin password is set");
    node.recover();
    node.await_readiness("ok");
    pin("00000000-0000-0000-0000-000000000000");
    node.await_readiness("not a member");

    assert!(node.process.terminate().unwrap().success());
    assert!(node.client().ping().unwrap_err().to_string().contains("refused"), "the server stops with the agent");
}

fn logins_tell_a_wrong_password_from_a_right_one() {
    let node = Node::start();
    let client = node.client();
    let login = |password: &str| block_on(client.server.login("idm_admin", &password.into())).unwrap();
    assert!(matches!(login("before any is set"), Login::Refused));

    let first = node.recover();
    let session = client.login("idm_admin", &first).unwrap();
    assert!(block_on(client.server.accepts(&session.token)).unwrap());
    let second = node.recover();
    assert!(!block_on(client.server.accepts(&session.token)).unwrap(), "a new password ends the old sessions");
    assert!(matches!(login(&first), Login::Refused));
    eventually("the lock after a failure to pass", || client.login("idm_admin", &second).map(drop)).unwrap();
    assert!(!node.process.output().contains(&second), "passwords stay out of the log");
}

fn a_new_database_has_its_indexes() {
    let node = Node::start();
    let client = node.client();
    let session = client.login("idm_admin", &node.recover()).unwrap();
    let person = serde_json::json!({"attrs": {"name": ["ada"], "displayname": ["Ada"], "mail": ["ada@example.com"]}});
    session.call(reqwest::Method::POST, "/v1/person", Some(person)).unwrap();
    kaniward_harness::until("its log", || Ok(node.process.output().contains("uri: /v1/person"))).unwrap();
    let log = node.process.output();
    assert_eq!(log.lines().find(|line| line.contains("YOU MUST REINDEX")), None);
}

fn only_this_kanidms_operator_is_heard() {
    let node = Node::start();
    let other_kanidm = Authority::generate("agents", Timestamp::now(), HOUR).unwrap();
    let order = Order::RecoverAccount { account: Account::IdmAdmin, domain_uuid: node.domain() };
    for caller in [identity(&other_kanidm, Purpose::Client), identity(&node.authority, Purpose::Server)] {
        let outcome = block_on(node.agent_as(&caller).order(&order)).map(drop);
        assert!(matches!(outcome, Err(kaniward_client::Error::Transport(_))), "{outcome:?}");
    }
    assert!(!block_on(node.client().server.has_credential("idm_admin")).unwrap());
}

fn a_new_certificate_is_served_in_place_and_a_bad_one_is_not() {
    let mut node = Node::start();
    let old = std::mem::replace(&mut node.tls, TestCertificate::new("idm.example.com").unwrap());
    assert!(node.client().ping().unwrap_err().to_string().contains("UnknownIssuer"));
    node.mount_tls(&node.tls.certificate, &node.tls.key);
    eventually("the new certificate", || node.client().ping()).unwrap();
    assert_eq!(node.starts(), 1);

    node.mount_tls(&old.certificate, &node.tls.key);
    let config = node.configure("https://idm.example.com:8443");
    node.order(&Order::Restart { config }).unwrap();
    eventually("the last good certificate after a restart", || node.client().ping()).unwrap();
    assert_eq!(node.starts(), 2);
}

fn orders_are_refused_unless_the_state_is_as_expected() {
    let node = Node::start();
    let domain = node.domain();
    let password = node.recover();
    let other = || "another".to_owned();
    node.client().login("idm_admin", &password).unwrap().create_person("witness").unwrap();

    let recover = Order::RecoverAccount { account: Account::IdmAdmin, domain_uuid: other() };
    let set_aside = |domain_uuid| Order::SetAside { domain_uuid, ticket: None };
    for order in [recover, set_aside(Some(other())), set_aside(None), Order::Restart { config: other() }] {
        let refusal = node.order(&order).map(drop).unwrap_err();
        assert!(refusal.starts_with("HTTP 409: the order expects another state"), "{refusal}");
    }
    assert!(node.client().login("idm_admin", &password).unwrap().has_person("witness").unwrap());

    node.order(&set_aside(Some(domain.clone()))).unwrap();
    assert_ne!(node.domain(), domain);
    assert_eq!(node.kept(), ["set-aside"]);
}

fn a_server_that_cannot_start_is_reported_and_started_once_it_can() {
    let node = Node::unconfigured();
    node.await_readiness("waiting for the server's configuration");
    node.configure("https://outside.example.org");
    node.await_readiness("the server ended (exit status: 1)");
    assert_eq!(http_get(node.probe_port, "/livez").unwrap(), "ok\n");
    node.configure("https://idm.example.com");
    node.await_readiness("no admin password is set");
}

fn a_refresh_happens_whole_or_not_at_all() {
    let node = Node::start();
    let supplier = Node::start();
    let own_domain = node.domain();
    let own_password = node.recover();
    let refresh = |domain_uuid: String| {
        let database = node.await_report(|report| report.database.is_some()).database.unwrap();
        let supplier = supplier.link();
        let ticket = Some("once".to_owned());
        node.order(&Order::Refresh { database, supplier, domain_uuid: Some(domain_uuid), ticket }).map(drop)
    };
    let assert_undone = |domain_uuid: String, reason: &str| {
        let refusal = refresh(domain_uuid).unwrap_err();
        assert!(refusal.contains(reason), "{refusal}");
        assert_eq!(node.domain(), own_domain);
        node.client().login("idm_admin", &own_password).unwrap();
    };

    assert_undone(supplier.domain(), "did not supply its database");
    supplier.supply(&node);
    assert_undone(supplier.domain(), "holds no data");
    let password = supplier.recover();
    assert_undone(own_domain.clone(), &format!("not {own_domain}"));
    assert_eq!((node.kept().len(), node.await_report(|_| true).ticket), (0, None));

    refresh(supplier.domain()).unwrap();
    assert_eq!(node.domain(), supplier.domain());
    node.client().login("idm_admin", &password).unwrap();
    assert_eq!(node.kept(), ["set-aside"]);
    assert_eq!(node.await_report(|_| true).ticket.as_deref(), Some("once"));
}

fn a_certificate_is_renewed_once_and_the_upgrade_check_runs() {
    let node = Node::start();
    let config = node.configure("https://idm.example.com");
    let old = node.link().certificate;
    let renewal = Order::RenewCertificate { config, certificate: old.clone() };
    node.order(&renewal).unwrap();
    assert_ne!(node.link().certificate, old);
    assert!(node.order(&renewal).map(drop).unwrap_err().ends_with("the node has another certificate"));
    assert_eq!(node.order(&Order::CheckUpgrade).unwrap().objections, [""; 0]);
}
