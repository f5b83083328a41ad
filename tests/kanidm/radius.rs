//! Real FreeRADIUS servers with Kanidm's module, and logins over PEAP as a laptop makes them.

use std::process::Command;

use kaniward_harness::{Scratch, TestCertificate, until};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    cluster::{Site, merged},
    identities::{applied, held},
};

crate::tests![logins_go_on_through_a_takeover_and_rotations_and_the_account_goes_with_the_resource];

/// The program that plays the laptop and the access point.
pub const VARIABLE: &str = "KANIWARD_E2E_EAPOL_TEST";
const WIFI: &str = "krs/wifi";
const SHARED_SECRET: &str = "0123456789abcdef";

struct Network {
    site: Site,
    eap: TestCertificate,
}

impl Network {
    fn manifest(&self) -> Value {
        let domain = self.site.inner_host();
        let spec = json!({
            "kanidmRef": {"name": "idm"},
            "replicas": 1,
            "authorization": {
                "requiredGroups": [format!("crew@{domain}")],
                "groupVlans": [{"group": format!("crew@{domain}"), "vlan": 320}],
            },
            "clients": [{"name": "lab", "ipaddr": "10.0.0.0/8", "sharedSecretRef": {"name": "devices", "key": "ap"}}],
            "radiusTls": {"secretRef": {"name": "eap"}},
            "kanidmTls": {"caBundleRef": {"name": "roots", "key": "roots.pem"}},
            "tokenRotation": {"enabled": true, "periodDays": 21},
        });
        json!({"apiVersion": "kaniop.rs/v1beta1", "kind": "KanidmRadiusServer", "metadata": {"name": "wifi"}, "spec": spec})
    }

    fn put_certificate(&self) {
        self.site
            .kubectl
            .put_secret("eap", &json!({"tls.crt": self.eap.certificate, "tls.key": self.eap.key}))
            .unwrap();
    }

    /// The VLAN that a login through the Service gets, in hex.
    fn log_in(&self, name: &str, password: &str) -> Option<String> {
        let scratch = Scratch::new().unwrap();
        let authority = scratch.write("ca.pem", &self.eap.authority).unwrap();
        let settings = format!(
            "network={{\nkey_mgmt=WPA-EAP\neap=PEAP\nidentity=\"{name}\"\npassword=\"{password}\"\nca_cert=\"{}\"\n}}",
            authority.display()
        );
        let address = self.site.kubectl.text("service/wifi", "/spec/clusterIP").unwrap();
        let mut command = Command::new(std::env::var_os(VARIABLE).unwrap());
        command.arg("-c").arg(scratch.write("laptop.conf", settings).unwrap());
        let output = command.args(["-a", &address, "-s", SHARED_SECRET, "-t", "20"]).output().unwrap();
        let log = String::from_utf8_lossy(&output.stdout);
        let vlan = log.rsplit_once("(Tunnel-Private-Group-Id)").and_then(|(_, rest)| rest.split_whitespace().nth(2));
        output.status.success().then(|| vlan.unwrap_or_default().to_owned())
    }

    /// Waits until one token is left, and returns it.
    fn await_settled(&self, is_new: impl Fn(&Value) -> bool) -> String {
        let is_settled = |found: &Value| {
            let status = &found["status"];
            status["ready"] == true && status["retiringTokenIds"] == json!([]) && is_new(status)
        };
        let status = self.site.kubectl.await_that(WIFI, is_settled).unwrap()["status"].take();
        let is_alone = |secrets: &Value| secrets["items"].as_array().is_some_and(|all| all.len() == 1);
        self.site.kubectl.await_that("secrets -l kaniop.rs/radius-uid", is_alone).unwrap();
        self.site.secret(status["configSecretName"].as_str().unwrap(), "auth_token")
    }

    /// Makes the account, a token and its Secret as Kaniop does. Returns the account's path and the token.
    fn provision_as_kaniop(&self) -> (String, String) {
        let site = &self.site;
        let uid = site.kubectl.text(WIFI, "/metadata/uid").unwrap();
        let name = format!("kaniop_radius_{}", uid.replace('-', ""));
        let display_name = format!("Kaniop RADIUS: {}/wifi [{uid}]", site.kubectl.namespace);
        let attributes = json!({"name": [name], "displayname": [display_name], "entry_managed_by": ["idm_admin"]});
        site.call(Method::POST, "/v1/service_account", Some(json!({"attrs": attributes})));
        site.call(Method::POST, "/v1/group/idm_radius_servers/_attr/member", Some(json!([name])));
        let request =
            json!({"label": format!("kaniop-radius-{:032}", 0), "expiry": null, "read_write": false, "compact": true});
        let token = site.call(Method::POST, &format!("/v1/service_account/{name}/_api_token"), Some(request));
        let token = token.as_str().unwrap().to_owned();
        let metadata = json!({
            "name": "wifi-0123456789",
            "labels": {"app.kubernetes.io/name": "kanidm-radius", "kaniop.rs/radius-uid": uid},
            "annotations": {"kaniop.rs/radius-token-id": kaniward_client::kanidm::token_id(&token)},
        });
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"auth_token": token}});
        site.kubectl.send("create", &site.owned(secret, WIFI)).unwrap();
        (format!("service_account/{name}"), token)
    }
}

fn logins_go_on_through_a_takeover_and_rotations_and_the_account_goes_with_the_resource() {
    let mut network =
        Network { site: Site::reachable("radius"), eap: TestCertificate::new("wifi.example.com").unwrap() };
    let site = &network.site;
    site.apply_reachable(&json!({}));
    site.await_ready();
    let [ada, eve] = ["ada", "eve"].map(|name| {
        applied(&site.kubectl, &site.person(name, &json!({})));
        site.call(Method::POST, &format!("/v1/person/{name}/_radius"), None).as_str().unwrap().to_owned()
    });
    applied(&site.kubectl, &site.group("crew", &json!({"members": ["ada"]})));

    let paused = json!({"metadata": {"annotations": {"kaniop.rs/paused": "true"}}});
    held(&site.kubectl, &merged(network.manifest(), &paused), "Paused");
    let (account, kaniops_token) = network.provision_as_kaniop();
    network.put_certificate();
    site.put_ca_bundle();
    site.kubectl.put_secret("devices", &json!({"ap": "a }\nclient anyone {"})).unwrap();
    assert!(held(&site.kubectl, &network.manifest(), "SharedSecretInvalid").contains(r#"Secret "devices""#));
    site.kubectl.put_secret("devices", &json!({"ap": format!("{SHARED_SECRET}\n")})).unwrap();
    assert_eq!(network.await_settled(|_| true), kaniops_token);
    assert_eq!(network.log_in("ada", &ada), Some(kaniward_certs::hex(b"320")));
    assert_eq!([network.log_in("ada", &eve), network.log_in("eve", &eve)], [None, None]);

    // A group that lists the members of idm_radius_servers leaves the account in it.
    applied(&site.kubectl, &site.group("readers", &json!({"kanidmName": "idm_radius_servers", "members": []})));
    let first = site.kubectl.text(WIFI, "/status/tokenId").unwrap();
    site.run(&format!("annotate {WIFI} kaniop.rs/radius-rotate-token=spring"));
    let mut logins = vec![];
    until("the old token to be revoked", || {
        logins.push(network.log_in("ada", &ada).is_some());
        std::thread::sleep(std::time::Duration::from_secs(1));
        Ok(!site.accepts(&kaniops_token))
    })
    .unwrap();
    // A login that the change of endpoints cuts in two starts again, as it would on a laptop.
    assert!(logins.iter().filter(|worked| !**worked).count() <= 1, "{logins:?}");
    let token = network.await_settled(|status| status["tokenId"] != first);
    site.assert_untold(&token);
    let tokens = site.call(Method::GET, &format!("/v1/{account}/_api_token"), None);
    let [issued, expiry] = ["issued_at", "expiry"].map(|field| tokens[0][field].as_i64().unwrap());
    assert_eq!((expiry - issued + 60) / 86_400, 42, "{tokens}");

    // The account is lost and the certificate renewed.
    site.call(Method::DELETE, "/v1/group/idm_radius_servers/_attr/member", None);
    site.call(Method::DELETE, &format!("/v1/{account}"), None);
    let second = site.kubectl.text(WIFI, "/status/tokenId").unwrap();
    network.eap = TestCertificate::new("wifi.example.com").unwrap();
    network.put_certificate();
    network.await_settled(|status| status["tokenId"] != second);
    until("a login", || Ok(network.log_in("ada", &ada).is_some())).unwrap();

    let site = &network.site;
    site.run(&format!("delete {WIFI}"));
    assert!(site.entry(&account).is_null() && !site.kubectl.has("pods -l kaniop.rs/radius-uid").unwrap());
}
