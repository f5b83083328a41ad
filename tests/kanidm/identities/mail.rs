//! The real mail sender, and a relay in this process.

use std::{fs, path::PathBuf, sync::LazyLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use kaniward_harness::{Kubectl, Mailbox, TestCertificate, until};
use reqwest::Method;
use serde_json::{Value, json};

use super::{applied, held, ready};
use crate::{
    cluster::{IDM, Site, merged},
    operator::{LAB_NODE, while_operator_is_down},
};

crate::tests![
    the_mail_sender_delivers_follows_its_login_and_goes_with_its_field;
    alone: an_invitation_is_mailed_once_whatever_fails_after_it_and_again_on_request,
];

/// The folder with the lab's certificate for its node, which the sender's image trusts.
pub const VARIABLE: &str = "KANIWARD_E2E_RELAY_CERTIFICATES";

/// The relay of every test, so each needs addresses of its own.
static MAILBOX: LazyLock<Mailbox> = LazyLock::new(|| {
    let folder = PathBuf::from(std::env::var_os(VARIABLE).unwrap());
    let [authority, certificate, key] =
        ["ca.crt", "node.crt", "node.key"].map(|name| fs::read_to_string(folder.join(name)).unwrap());
    // Before 1.11 the sender knows no other port.
    Mailbox::serve(format!("{LAB_NODE}:465").parse().unwrap(), &TestCertificate { authority, certificate, key })
        .unwrap()
});

/// The reset link in each mail that has come for an address.
pub fn links_mailed_to(address: &str) -> Vec<String> {
    // A body is quoted-printable.
    let transcript = MAILBOX.transcript().replace("=\r\n", "").replace("=3D", "=");
    let mails = transcript.split("RCPT TO:<").filter(|mail| mail.starts_with(&format!("{address}>")));
    let link = |mail: &str| mail.split_whitespace().find(|word| word.contains("/ui/reset?token=")).map(str::to_owned);
    mails.filter_map(link).collect()
}

impl Site {
    /// The host of a Kanidm that pods can reach at its origin, as the mail sender must.
    pub fn inner_host(&self) -> String {
        format!("idm.{}.svc.cluster.local", self.kubectl.namespace)
    }

    /// A namespace whose TLS Secret is for that host.
    pub fn reachable(name: &str) -> Self {
        let mut site = Self::new(name);
        site.tls = TestCertificate::new(&site.inner_host()).unwrap();
        let tls = json!({"tls.crt": site.tls.certificate, "tls.key": site.tls.key, "ca.crt": site.tls.authority});
        site.kubectl.put_secret("idm-tls", &tls).unwrap();
        site
    }

    pub fn apply_reachable(&self, spec: &Value) {
        let domain = self.inner_host();
        let own = json!({"domain": domain, "origin": format!("https://{domain}:8443")});
        self.apply(&json!({"spec": merged(own, spec)}));
    }

    /// Stores the CA of the TLS Secret as `roots.pem` in the ConfigMap `roots`.
    pub fn put_ca_bundle(&self) {
        let data = json!({"roots.pem": self.tls.authority});
        self.kubectl
            .apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "roots"}, "data": data}))
            .unwrap();
    }

    /// Applies a Kanidm with a mail sender, and these fields. The sender waits for the Secret `relay`.
    pub fn with_mail_sender(name: &str, spec: &Value) -> Self {
        let site = Self::reachable(name);
        site.apply_with_mail_sender(spec);
        site
    }

    pub fn apply_with_mail_sender(&self, spec: &Value) {
        LazyLock::force(&MAILBOX);
        let sender = json!({
            "relay": format!("smtps://{LAB_NODE}"),
            "fromAddress": "idm@example.com",
            "credentialsSecret": {"name": "relay"},
            "queuePollIntervalSeconds": 1,
        });
        self.apply_reachable(&merged(json!({"mailSender": sender}), spec));
    }

    pub fn start_mail_sender(&self) {
        self.kubectl.put_secret("relay", &json!({"username": "other", "password": "other"})).unwrap();
        self.await_condition("MailSenderReady", "Running");
    }
}

fn the_mail_sender_delivers_follows_its_login_and_goes_with_its_field() {
    let mailbox = &*MAILBOX;
    let site = Site::with_mail_sender("mail", &json!({}));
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

fn an_invitation_is_mailed_once_whatever_fails_after_it_and_again_on_request() {
    let mut site = Site::with_mail_sender("invitation", &json!({}));
    // Only the bundle makes the sender trust Kanidm.
    site.kubectl.patch("secret/idm-tls", &json!({"data": {"ca.crt": null}})).unwrap();
    site.change(&json!({"mailSender": {"caBundleRef": {"name": "roots", "key": "roots.pem"}}}));
    site.kubectl.put_secret("relay", &json!({"username": "other", "password": "other"})).unwrap();
    assert!(site.await_condition("MailSenderReady", "CaBundleMissing").contains(r#"ConfigMap "roots""#));
    site.put_ca_bundle();
    site.start_mail_sender();

    let before = sender_state(&site);
    site.alone(invite_across_a_change_of_leader);
    assert_eq!(sender_state(&site), before, "a restart of the operator leaves the pod and its token alone");
}

fn sender_state(site: &Site) -> [String; 2] {
    let pods = site.run("get pods -l mail-sender=idm -o jsonpath={..metadata.uid}{..restartCount}");
    [pods, site.secret("idm-mail-sender-config", "mail-sender.toml")]
}

fn invite_across_a_change_of_leader(site: &Site, operator: &Kubectl) {
    let address = "joiner@example.com";
    let invited = |more: &Value| site.person("joiner", &merged(json!({"credentialBootstrapDelivery": "email"}), more));
    assert!(held(&site.kubectl, &invited(&json!({})), "MissingEmail").contains("personAttributes.mail"));
    let queued = || {
        let filter = json!({"filter": {"eq": ["class", "outbound_message"]}});
        site.call(Method::POST, "/v1/raw/search", Some(filter))["entries"].as_array().unwrap().len()
    };

    // The mail goes out, and the write that would say so is refused: that is all that a crash leaves, too.
    let name = &site.kubectl.namespace;
    let kinds = json!({"apiGroups": ["kaniop.rs"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["kanidmpersonaccounts"]});
    let rule = r#"!object.metadata.annotations[?'kaniop.rs/entry'].orValue('').contains('"isQueued":true')"#;
    let own = json!({"matchLabels": {"kubernetes.io/metadata.name": name}});
    let policy = json!({
        "matchConstraints": {"resourceRules": [kinds], "namespaceSelector": own},
        "validations": [{"expression": rule, "message": "not today"}],
    });
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    for (kind, spec) in [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)] {
        let version = "admissionregistration.k8s.io/v1";
        let object = json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec});
        site.kubectl.send("create", &object).unwrap();
    }
    let probe = r#"annotate person joiner --overwrite --dry-run=server kaniop.rs/entry="isQueued":true"#;
    until("the policy", || Ok(site.kubectl.attempt(probe, "")?.stderr.contains("not today"))).unwrap();
    let person = invited(&json!({"personAttributes": {"mail": [address]}}));
    assert!(held(&site.kubectl, &person, "Rejected").contains("not today"));

    while_operator_is_down(operator, || drop(site.run(&format!("delete validatingadmissionpolicybinding {name}"))));
    site.run(&format!("delete validatingadmissionpolicy {name}"));
    site.kubectl.await_condition("person/joiner", "CredentialBootstrapDelivery", "EmailQueued").unwrap();
    site.kubectl.send("replace --force", &person).unwrap();
    ready(&site.kubectl, "person/joiner");
    assert_eq!(queued(), 1);

    site.run("annotate person joiner kaniop.rs/credential-bootstrap-resend-revision=1");
    let is_resent = |person: &Value| person["status"]["credentialBootstrap"]["lastQueuedResendRevision"] == 1;
    site.kubectl.await_that("person/joiner", is_resent).unwrap();
    site.await_resyncs(1);
    assert_eq!(queued(), 2);
    until("both mails", || Ok(links_mailed_to(address).len() == 2)).unwrap();
    for link in links_mailed_to(address) {
        site.assert_untold(link.rsplit('=').next().unwrap());
    }
}
