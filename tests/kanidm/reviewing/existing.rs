//! Getting a directory that was made by hand into Git, and seeing what happens to it afterwards.

use kaniward_directory::built_in;
use kaniward_harness::{Scratch, eventually, until};
use reqwest::Method;
use serde_json::{Value, json};

use super::{attempt, list};
use crate::{
    client::block_on,
    cluster::{PODS, Site},
    identities::{applied, credentials::PASSWORD, held, open_site, ready},
};

crate::tests![
    an_export_applies_without_a_change_and_adopted_entries_leave_through_git,
    a_reverted_grant_leaves_a_trail_and_an_auditor_needs_no_admin_password,
    an_external_server_is_managed_once_its_token_has_every_right,
];

impl Site {
    fn post(&self, path: &str, body: Value) -> Value {
        self.call(Method::POST, &format!("/v1/{path}"), Some(body))
    }

    fn set(&self, path: &str, attribute: &str, values: &[&str]) {
        self.call(Method::PUT, &format!("/v1/{path}/_attr/{attribute}"), Some(json!(values)));
    }

    /// Every entry that is not Kaniward's, without what changes by itself.
    fn entries(&self) -> Vec<Value> {
        let routes = ["person", "group", "oauth2", "service_account"];
        let all = routes
            .into_iter()
            .flat_map(|route| self.call(Method::GET, &format!("/v1/{route}"), None).as_array().unwrap().clone());
        let mut all: Vec<_> = all.map(|mut entry| entry["attrs"].take()).collect();
        all.retain(|entry| {
            !entry["name"][0].as_str().is_some_and(|name| name.starts_with("kaniward-") || name == "idm_admin")
        });
        for entry in &mut all {
            entry.as_object_mut().unwrap().remove("dynmember");
        }
        all
    }

    #[track_caller]
    fn await_event(&self, reason: &str, words: &str) {
        until(&format!("an Event {reason} with {words}"), || Ok(self.events(reason).contains(words))).unwrap();
    }
}

fn an_export_applies_without_a_change_and_adopted_entries_leave_through_git() {
    let site = open_site("export");
    // So the table of built-in entries has the server's members and policies. It must have its names too.
    assert_eq!(site.kaniward("export idm", "").trim(), "");
    let entries = site.entries();
    let mut names: Vec<_> = entries
        .iter()
        .filter(|entry| entry["class"].as_array().unwrap().contains(&json!("group")))
        .map(|entry| entry["name"][0].as_str().unwrap())
        .collect();
    names.extend(["admin", "anonymous", "idm_admin"]);
    names.sort_unstable();
    assert_eq!(names, built_in::entries().keys().collect::<Vec<_>>());

    let attributes = |name: &str| json!({"attrs": {"name": [name], "displayname": ["Åsa: \"no\" #1"]}});
    for name in ["ada.king", "ada_king", "no", "leaver"] {
        site.post("person", attributes(name));
    }
    site.set("person/ada.king", "mail", &["z@example.com", "a@example.com"]);
    site.set("person/ada.king", "account_expire", &["2090-01-01T01:00:00+01:00"]);
    site.post("person/ada.king/_unix", json!({"shell": "/bin/zsh"}));
    site.post(
        "group",
        json!({"attrs": {"name": ["staff"], "member": ["ada.king", "no", "leaver"], "entry_managed_by": ["ada_king"]}}),
    );
    site.post("group/staff/_unix", json!({}));
    site.post("group/staff/_attr/class", json!(["account_policy"]));
    site.set("group/staff", "privilege_expiry", &["60"]);
    site.set("group/idm_all_persons", "credential_type_minimum", &["any"]);
    site.post("group/idm_people_pii_read/_attr/member", json!(["ada_king"]));
    site.post(
        "service_account",
        json!({"attrs": {"name": ["robot"], "displayname": ["Robot"], "entry_managed_by": ["idm_admins"]}}),
    );
    site.post("service_account/robot/_api_token", json!({"label": "ci", "expiry": null, "read_write": false}));
    site.post("oauth2/_basic", json!({"attrs": {"name": ["wiki"], "displayname": ["Wiki"], "oauth2_rs_origin_landing": ["https://wiki.example.com"]}}));
    site.post("oauth2/wiki/_scopemap/staff", json!(["openid", "email"]));
    site.post("oauth2/wiki/_claimmap/role/staff", json!(["editor"]));
    site.post("oauth2/wiki/_claimmap/role", json!("csv"));
    let secret = site.call(Method::GET, "/v1/oauth2/wiki/_basic_secret", None);
    let before = site.entries();

    let exported = site.kaniward("export idm", "");
    println!("{exported}");
    assert!(!exported.contains(secret.as_str().unwrap()));
    let plan = site.kaniward("plan --live - --detailed-exitcode", &exported);
    assert!(
        plan.contains("= ada.king, ada_king, leaver, no, staff, wiki, robot") && plan.ends_with("No changes.\n"),
        "{plan}"
    );
    assert!(site.kubectl.feed("apply -f -", &exported).unwrap().ok);
    site.await_identities();
    assert_eq!(site.kubectl.list("person,kg,oauth2,kanidmsa").unwrap().len(), 9);
    assert_eq!(site.entries(), before);
    assert_eq!(site.secret("wiki-kanidm-oauth2-credentials", "CLIENT_SECRET"), secret);
    assert_eq!(site.kaniward("plan --live - --detailed-exitcode", &exported), "No changes.\n");
    assert_eq!(site.kaniward("audit idm unmanaged -o json", ""), "[]\n");

    let mut remaining: Vec<Value> = serde_saphyr::from_multiple(&site.kaniward("export idm", "")).unwrap();
    remaining.retain(|object| object["metadata"]["name"] != "leaver");
    let offboarding = || site.kaniward("plan --live -", &list(&remaining).to_string());
    assert!(offboarding().contains("- person leaver loses its resource, and stays in Kanidm"));
    let declined = attempt(&site.kubectl, "adopt idm", "no\n");
    assert!(
        !declined.ok
            && declined.stderr.contains("KanidmPersonAccount")
            && declined.stderr.contains("nothing was changed")
    );
    assert_eq!(site.kaniward("adopt idm", "idm\n"), "Adopted 7.\n");
    assert!(offboarding().contains("- leaver is deleted\n- leaver loses wiki (email, openid) through staff"));
    site.run("delete person leaver");
    assert_eq!(site.entry("person/leaver"), Value::Null);
}

fn a_reverted_grant_leaves_a_trail_and_an_auditor_needs_no_admin_password() {
    let site = open_site("trail");
    site.kubectl.put_secret("password", &json!({"password": PASSWORD})).unwrap();
    let scopes = json!({"scopeMap": [{"group": "admins", "scopes": ["openid"]}]});
    let objects = [
        site.lenient_policy(),
        site.person("ada", &json!({"passwordSecretRef": {"name": "password"}})),
        site.group("admins", &json!({"members": ["ada"]})),
        site.oauth2("git", &scopes),
    ];
    site.kubectl.send("apply", &list(&objects)).unwrap();
    site.await_identities();
    site.await_event("PasswordSet", "Set the password from Secret password");
    applied(&site.kubectl, &site.person("ada", &json!({"personAttributes": {"displayname": "Ada King"}})));
    site.await_event("Updated", r#"Changed ada as the spec asks: displayname: "ada" → "Ada King""#);
    assert!(site.metric("kaniop_reverted_grants_total", "") < 1.0);

    site.create_person(PODS[0], "mallory");
    site.post("group/admins/_attr/member", json!(["mallory"]));
    site.await_event(
        "GrantReverted",
        r#"Changed admins to undo a grant that was made in Kanidm: members: removed "mallory""#,
    );
    assert!((site.metric("kaniop_reverted_grants_total", "") - 1.0).abs() < f64::EPSILON);
    let log = Site::operator_log();
    let lines: Vec<_> =
        log.lines().filter(|line| line.contains("mallory") && line.contains(&site.kubectl.namespace)).collect();
    assert!(matches!(lines[..], [line] if line.contains("drift")), "{lines:#?}");
    assert!(!log.contains(PASSWORD) && !site.run("get events -o json").contains(PASSWORD));

    // The rights are those of the manual, and a tenant has all rights in its own namespace.
    let namespace = &site.kubectl.namespace;
    let rights = std::fs::read_to_string(kaniward_harness::repository("examples/auditor.yaml")).unwrap();
    let rights = rights
        .replace("namespace: identity", &format!("namespace: {namespace}"))
        .replace("kaniward-auditor", namespace);
    assert!(site.kubectl.feed("apply -f -", &rights).unwrap().ok);
    let scratch = Scratch::new().unwrap();
    let as_group = |group: &str, arguments: &str| {
        let mut config: Value =
            serde_json::from_str(&site.run("config view --raw --flatten --minify -o json")).unwrap();
        config["users"][0]["user"]["as"] = json!("someone");
        config["users"][0]["user"]["as-groups"] = json!([group]);
        std::fs::write(scratch.join(group), config.to_string()).unwrap();
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_kaniward"));
        let output = command
            .args(["-n", namespace, "--kubeconfig"])
            .arg(scratch.join(group))
            .args(arguments.split(' '))
            .output()
            .unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let answer = |arguments: &str| {
        let text = as_group("auditors", arguments);
        println!("$ kaniward {arguments}\n{text}");
        text
    };
    assert_eq!(answer("audit idm client git -o csv"), "account,state,access,through\nada,active,git (openid),admins\n");
    assert!(answer("audit idm access ada").contains("git (openid)"));
    assert!(answer("audit idm admins").contains("admin rights (system_admins)"));
    assert_eq!(
        answer("audit idm credentials -o csv"),
        "account,state,finding\nada,active,no second factor\nmallory,active,no credential\n"
    );
    assert_eq!(answer("audit idm unmanaged -o csv"), "kind,name,group\nperson,mallory,\n");
    assert!(answer("password idm").contains("forbidden"));
    site.run("create role tenant --verb=get,list --resource=kanidms,kanidmpersonaccounts");
    site.run("create rolebinding tenant --role=tenant --group=tenants");
    assert!(as_group("tenants", "audit idm admins").contains("secrets \"idm-audit-token\" is forbidden"));
    site.run(&format!("delete clusterrole,clusterrolebinding {namespace}"));

    let token = site.secret("idm-audit-token", "token").into();
    let body = Some(json!(["mallory"]));
    let write = block_on(site.client(PODS[0]).unwrap().server.call(
        &token,
        Method::POST,
        "/v1/group/admins/_attr/member",
        body,
    ));
    assert!(write.unwrap_err().is_access_denied());
}

fn an_external_server_is_managed_once_its_token_has_every_right() {
    let mut host = Site::new("external-host");
    let address = format!("idm.{}.svc.cluster.local", host.kubectl.namespace);
    host.tls = kaniward_harness::TestCertificate::new(&address).unwrap();
    host.put_tls_secret();
    host.apply(&json!({}));
    eventually("a login", || host.has_person(PODS[0], "nobody")).unwrap();
    host.post(
        "service_account",
        json!({"attrs": {"name": ["gitops"], "displayname": ["GitOps"], "entry_managed_by": ["idm_admins"]}}),
    );
    let token = |read_write| {
        host.post("service_account/gitops/_api_token", json!({"label": "a", "expiry": null, "read_write": read_write}))
    };

    let site = host.neighbour("external");
    let put_token = |token: Value| {
        site.kubectl.put_secret("token", &json!({"token": token, "ca.crt": host.tls.authority})).unwrap();
    };
    let external = json!({"url": format!("https://{address}:8443"), "tokenSecretRef": {"name": "token"}});
    let spec = json!({"domain": "other.example.com", "external": external});
    let manifest =
        json!({"apiVersion": "kaniop.rs/v1beta1", "kind": "Kanidm", "metadata": {"name": "idm"}, "spec": spec});
    put_token(token(false));
    site.kubectl.send("apply", &manifest).unwrap();
    until("the handshake", || Ok(site.await_condition("Ready", "Unreachable").contains("certificate"))).unwrap();
    site.change(&json!({"external": {"caSecretRef": {"name": "token"}}}));
    assert!(site.await_condition("Ready", "DomainMismatch").contains("idm.example.com"));
    site.delete();
    let patch = json!({"spec": {"domain": "idm.example.com", "external": {"caSecretRef": {"name": "token"}}}});
    site.kubectl.send("apply", &crate::cluster::merged(manifest, &patch)).unwrap();
    assert!(site.await_condition("Ready", "ApiTokenInvalid").contains("read-only"));
    put_token(token(true));
    assert!(site.await_condition("Ready", "RightsMissing").contains("idm_people_admins, to manage persons"));
    host.post("group/idm_admins/_attr/member", json!(["gitops"]));
    let only_one = "\"gitops\" must be in idm_recycle_bin_admins, to revive deleted entries";
    until("the last right", || Ok(site.await_condition("Ready", "RightsMissing") == only_one)).unwrap();
    host.call_as("admin", Method::POST, "/v1/group/idm_recycle_bin_admins/_attr/member", Some(json!(["gitops"])));
    site.await_ready();

    let robot = json!({"serviceAccountAttributes": {"entryManagedBy": "idm_admins"}, "apiTokens": [{"label": "ci"}]});
    let objects = [
        site.person("ada", &json!({"posixAttributes": {}})),
        site.person("leaver", &json!({})),
        site.oauth2("wiki", &json!({})),
        site.robot("robot", &robot),
        site.group("admins", &json!({"kanidmName": "idm_admins", "members": []})),
    ];
    site.kubectl.send("apply", &list(&objects)).unwrap();
    site.await_identities();
    held(&site.kubectl, &site.robot("gitops", &json!({"apiTokens": []})), "EntryReserved");
    site.run("delete person/leaver kanidmsa/gitops");
    assert_eq!(host.entry("person/leaver"), Value::Null);
    assert_eq!(site.kubectl.list("pods,pvc,statefulsets").unwrap(), [json!(null); 0]);

    let uuid = ready(&site.kubectl, "person/ada");
    site.delete();
    site.run("delete person ada");
    assert_eq!(host.entry("person/ada")["uuid"], json!([uuid]));
}
