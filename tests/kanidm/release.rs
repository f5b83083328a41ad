//! The two promises: what the last release stored opens whole, and its agents still work.
//!
//! It needs a cluster in which Kaniward has never been installed, so it runs before all others.

use std::{fs, path::PathBuf};

use kaniward_harness::{NAMESPACE, helm, repository};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    cluster::{IDM, PODS, Site, merged},
    identities::{applied, credentials::CLIENT_SECRET, ready, target},
    operator::{self, RESYNC},
};

crate::tests![what_the_last_release_stored_is_whole_and_restorable_after_an_upgrade];

/// A folder with the source of that release. Its image is `lab.local/kaniward:released`.
pub const SOURCE: &str = "KANIWARD_E2E_RELEASED_SOURCE";
/// The newest Kanidm that it can back up.
const KANIDM: &str = "kanidm/server:1.10.5";
const CREDENTIALS: [(&str, &str); 4] = [
    (CLIENT_SECRET, "CLIENT_SECRET"),
    ("robot-read-api-token", "token"),
    ("robot-kanidm-service-account-credentials", "password"),
    ("idm-admin-passwords", "IDM_ADMIN_PASSWORD"),
];

fn what_the_last_release_stored_is_whole_and_restorable_after_an_upgrade() {
    let operator = operator::kubectl();
    let chart = PathBuf::from(std::env::var_os(SOURCE).unwrap()).join("charts/kaniward");
    let image = "--set=image.repository=lab.local/kaniward,image.tag=released";
    helm(&operator, ["install", NAMESPACE, chart.to_str().unwrap(), image, "--create-namespace", "--wait"]).unwrap();

    let site = Site::in_namespace(operator.new_namespace("released").unwrap());
    let spec = json!({
        "image": KANIDM,
        "replicaGroups": [{"name": "main", "replicas": 2, "primaryNode": true}],
        "ingress": {},
        "backup": {"schedule": "0 3 * * *"},
    });
    kaniward_harness::eventually("admission", || site.kubectl.send("apply", &Site::manifest(&json!({"spec": spec}))))
        .unwrap();
    site.await_ready();
    let identities = [
        site.person("ada", &json!({})),
        site.group("team", &json!({"members": ["ada"]})),
        site.oauth2("app", &json!({"scopeMap": [{"group": "team", "scopes": ["openid"]}]})),
        site.robot("robot", &json!({"apiTokens": [{"label": "read"}], "generateCredentials": true})),
    ];
    let uuids = identities.each_ref().map(|identity| applied(&site.kubectl, identity));
    let leaver = site.robot("leaver", &json!({"apiTokens": [{"label": "read"}]}));
    let leavers_uuid = applied(&site.kubectl, &leaver);
    let leavers_token = site.secret("leaver-read-api-token", "token");
    site.run("delete kanidmsa leaver");
    site.create_person(PODS[0], "witness");
    site.await_everywhere("witness");
    let backup = site.complete(&Site::backup("before", &json!({})));
    let source = json!({"backup": {"name": "before"}});
    site.complete(&site.restore("earlier", &source));
    site.create_person(PODS[0], "later");
    site.await_ready();
    if std::env::var_os("KANIWARD_GENERATE").is_some() {
        capture_formats(&site);
    }

    let servers = || [PODS[0], PODS[1]].map(|pod| (site.pod_uid(pod), site.starts(pod)));
    let credentials = || CREDENTIALS.map(|(name, key)| site.secret(name, key));
    let before = (site.domain(), servers(), credentials());
    operator::install(&operator, RESYNC);
    site.await_condition("DirectorySynced", "Synced");
    site.await_ready();
    site.await_resyncs(1);
    assert_eq!(site.kubectl.get(IDM).unwrap()["spec"]["image"], KANIDM);
    assert_eq!(site.endpoints(), [PODS[0]]);
    assert_eq!(identities.each_ref().map(|identity| ready(&site.kubectl, &target(identity))), uuids);
    assert_eq!(site.kubectl.get("kanidmbackup/before").unwrap()["status"], backup);
    assert!(site.has_person(PODS[0], "later").unwrap(), "the restore that had ended did not run again");

    let revived = merged(leaver, &json!({"metadata": {"annotations": {"kaniop.rs/revive": "true"}}}));
    assert_eq!(applied(&site.kubectl, &revived), leavers_uuid);
    assert_eq!(site.secret("leaver-read-api-token", "token"), leavers_token);
    assert!(site.accepts(&leavers_token));
    site.complete(&Site::backup("after", &json!({})));
    assert_eq!((site.domain(), servers(), credentials()), before, "nothing was restarted or issued again");

    site.complete(&site.restore("rewind", &source));
    for pod in &PODS[..2] {
        assert_eq!(["witness", "later"].map(|name| site.has_person(pod, name).unwrap()), [true, false]);
    }
    assert_eq!(site.pod_uid(PODS[1]), before.1[1].0, "an agent of the last release was refilled");
}

/// Writes `tests/formats/1`, which unit tests read. Credentials are replaced, except for the key of the records.
fn capture_formats(site: &Site) {
    let write = |name: &str, text: &str| {
        fs::create_dir_all(repository("tests/formats/1")).unwrap();
        fs::write(repository(&format!("tests/formats/1/{name}")), format!("{}\n", text.trim_end())).unwrap();
    };
    let mut objects = site.kubectl.get("kaniop,statefulsets,pvc,configmap").unwrap()["items"].take();
    let secrets = site.kubectl.get("secrets -l kaniop.rs/secret-type").unwrap()["items"].take();
    objects.as_array_mut().unwrap().extend(secrets.as_array().unwrap().iter().map(without_credentials));
    objects.as_array_mut().unwrap().retain(|object| object["metadata"]["name"] != "kube-root-ca.crt");
    let lines = objects.as_array().unwrap().iter().map(|object| {
        let applied = json!({"metadata": {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": null}}});
        merged(object.clone(), &applied).to_string()
    });
    write("objects.jsonl", &lines.collect::<Vec<_>>().join("\n"));
    let key = site.call(Method::GET, "/v1/oauth2/kaniward-record-key/_basic_secret", None);
    write("record-key.txt", key.as_str().unwrap());
    write(
        "volume.json",
        &fs::read_to_string(site.volume("kanidm-data-idm-main-0").join("kaniward/volume.json")).unwrap(),
    );
    write("report.json", &site.raw_report(PODS[0]));
}

fn without_credentials(secret: &Value) -> Value {
    use base64::{Engine, prelude::BASE64_STANDARD};
    let mut secret = secret.clone();
    for (key, value) in secret["data"].as_object_mut().unwrap() {
        let stored = BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap();
        let json = || serde_json::from_slice::<Value>(&stored).unwrap();
        let text = match key.as_str() {
            "domain-uuid" | "history.json" | "operator-account" | "tls.der.b64url" => continue,
            "heartbeat.json" => merged(json(), &json!({"token": "removed"})).to_string(),
            "secrets.json" => json().as_array().unwrap().iter().map(without_credentials).collect::<Value>().to_string(),
            _ => "removed".to_owned(),
        };
        *value = json!(BASE64_STANDARD.encode(text));
    }
    secret
}

impl Site {
    /// An agent's report, as it sends it.
    fn raw_report(&self, pod: &str) -> String {
        use kaniward_certs::{Certificate, Identity, tls};
        use kaniward_client::agent::{REPORT_PATH, SERVER_NAME};
        let [authority, operator] =
            ["ca.crt", "operator.pem"].map(|key| self.secret("idm-agent-certs", key).into_bytes());
        let identity = Identity::from_pem(&operator, &operator).unwrap();
        let tls = tls::mutual_client(&identity, &Certificate::all_from_pem(&authority).unwrap()).unwrap();
        let address = format!("{}:8445", self.run(&format!("get pod {pod} -o jsonpath={{.status.podIP}}")));
        let http = reqwest::Client::builder().no_proxy().resolve(SERVER_NAME, address.parse().unwrap());
        let http = http.tls_backend_preconfigured(tls).build().unwrap();
        let report = async { http.get(format!("https://{SERVER_NAME}{REPORT_PATH}")).send().await?.text().await };
        crate::client::block_on(report).unwrap()
    }
}
