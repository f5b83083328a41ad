//! What a platform engineer does: the commands, and installing and removing Kaniward.

use kaniward_api::crd::RELEASE;
use kaniward_harness::{NAMESPACE, helm, repository, until};
use serde_json::{Value, json};

use crate::{
    cluster::{IDM, PODS, Site, minor, replicas},
    identities::applied,
    operator::{RESYNC, install},
};

crate::tests![the_commands_work_on_a_running_kanidm; alone: a_kanidm_outlasts_an_uninstall_and_a_plain_install_takes_it_up];

fn the_commands_work_on_a_running_kanidm() {
    let site = Site::running("commands", &replicas(2));
    let kaniward = |arguments: &str| {
        let reply = site.kubectl.plugin(env!("CARGO_BIN_EXE_kaniward").as_ref(), arguments, "").unwrap();
        assert!(reply.ok, "{reply:#?}");
        reply
    };
    let client = site.client(PODS[0]).unwrap();
    client.login("idm_admin", kaniward("password idm").stdout.trim_end()).unwrap();
    let admin: Value = serde_json::from_str(&kaniward("password idm --account admin -o json").stdout).unwrap();
    client.login("admin", admin["password"].as_str().unwrap()).unwrap();

    applied(&site.kubectl, &site.person("ada", &json!({})));
    let links = [(); 2].map(|()| kaniward("reset-link ada").stdout);
    assert_ne!(links[0], links[1]);
    let token = links[1].trim_end().strip_prefix("https://idm.example.com/ui/reset?token=").unwrap();
    client.send(client.request(reqwest::Method::POST, "/v1/credential/_exchange_intent").json(token)).unwrap();

    let backup = kaniward("backup idm --name nightly");
    assert!(backup.stderr.contains("Exporting: ") && backup.stdout.contains("on claim nightly-backup"), "{backup:#?}");
    assert!(backup.stdout.contains(&site.run("get kanidmbackup nightly -o jsonpath={.status.checksum}")));

    site.await_ready();
    let screen = kaniward("status").stdout;
    println!("{screen}");
    let words = screen.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in [
        "(idm.example.com): Ready",
        &format!("idm-main-1 write_replica yes yes 0s {}.", minor()),
        "both log in",
        "TLS certificate: expires in 29d",
        "KanidmBackup nightly",
        "1/1 persons",
    ] {
        assert!(words.contains(part), "{part} is not in:\n{screen}");
    }
    assert!((site.metric("kaniop_replica_ready", PODS[1]) - 1.0).abs() < f64::EPSILON);
    assert!(
        Site::metrics().contains(r#"kaniop_kanidm_sdk_calls_total{resource="raw",operation="POST",outcome="success"}"#)
    );
}

fn a_kanidm_outlasts_an_uninstall_and_a_plain_install_takes_it_up() {
    Site::running("packaged", &replicas(1)).alone(|site, operator| {
        let pod = site.pod_uid(PODS[0]);
        let await_no_pods = || until("the pods to go", || Ok(operator.run("get pods -o name")?.is_empty()));
        install(operator, RESYNC * 2);
        helm(operator, ["uninstall", NAMESPACE, "--wait"]).unwrap();
        await_no_pods().unwrap();
        let kinds = "deployment,service,clusterrole,validatingwebhookconfiguration,mutatingwebhookconfiguration";
        assert_eq!(operator.run(&format!("get {kinds} -l app.kubernetes.io/name=kaniward -o name")).unwrap(), "");
        assert!(
            site.kubectl.attempt(&format!("delete {IDM}"), "").unwrap().stderr.contains("replace-force-prohibited")
        );
        site.assert_witness(PODS[0]);

        let plain = std::fs::read_to_string(repository("deploy/kaniward.yaml")).unwrap();
        let plain = plain.replace(&format!("kaniward:{RELEASE}"), &std::env::var("KANIWARD_E2E_IMAGE").unwrap());
        operator.feed("apply -f -", &plain).unwrap();
        operator.run("rollout status deployment/kaniward --timeout=3m").unwrap();
        let person = site.person("ada", &json!({}));
        until("admission", || Ok(site.kubectl.offer("create", &person)?.ok)).unwrap();
        applied(&site.kubectl, &person);
        assert_eq!(site.pod_uid(PODS[0]), pod);

        let (_namespace, release) = plain.split_once("\n---\n").unwrap();
        operator.feed("delete -f -", release).unwrap();
        await_no_pods().unwrap();
        install(operator, RESYNC);
        until("admission", || Ok(site.kubectl.offer("apply --dry-run=server", &site.group("team", &json!({})))?.ok))
            .unwrap();
    });
}
