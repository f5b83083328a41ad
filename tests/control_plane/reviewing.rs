//! `plan` without a cluster, and the admission of what reviewers rely on.

use std::{fmt::Write, fs, process::Command, time::Instant};

use kaniward_harness::{Scratch, eventually};
use serde_json::{Value, json};

use crate::support::*;

/// The exit code, and both outputs.
fn plan(scratch: &Scratch, arguments: &str) -> (i32, String) {
    let output =
        Command::new(PROGRAM).arg("plan").args(arguments.split(' ')).current_dir(scratch.join("")).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn identity(kind: &str, name: &str, spec: &str) -> String {
    format!(
        "---\napiVersion: kaniop.rs/v1beta1\nkind: {kind}\nmetadata:\n  name: {name}\nspec:\n  kanidmRef: {{name: idm}}\n  {spec}\n"
    )
}

fn person(name: &str) -> String {
    identity(
        "KanidmPersonAccount",
        name,
        &format!("personAttributes: {{displayname: Åsa, mail: [{name}@example.com]}}"),
    )
}

#[test]
fn the_exit_code_says_what_a_plan_has_however_its_files_were_saved() {
    let scratch = Scratch::new().unwrap();
    let old = person("ada");
    let new = old.clone() + &identity("KanidmGroup", "desk", "kanidmName: idm_service_desk\n  members:\n  - ${WHO}");
    let utf16: Vec<_> =
        format!("\u{feff}{}", new.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::create_dir(scratch.join("empty")).unwrap();
    for (name, content) in [("old", old.as_bytes()), ("new", new.as_bytes()), ("saved", &utf16)] {
        fs::write(scratch.join(format!("{name}.yaml")), content).unwrap();
    }
    fs::write(scratch.join("renamed.yaml"), old.replace("Åsa", "Ada")).unwrap();
    fs::write(scratch.join("typo.yaml"), new.replace("members", "member")).unwrap();

    let change = "--base old.yaml new.yaml --var WHO=ada";
    for (arguments, code, words) in [
        (change, 0, "+ ada gains admin rights (idm_service_desk) through idm_service_desk"),
        (&format!("{change} --detailed-exitcode"), 2, "1 to change"),
        (&format!("{change} --detailed-exitcode --fail-on deletion,admin"), 3, "--fail-on names: admin"),
        (&format!("{change} --fail-on deletion"), 0, "1 to change"),
        (&format!("{change} -o markdown"), 0, "```diff\nKanidm default/idm"),
        ("--base old.yaml old.yaml --detailed-exitcode", 0, "No changes."),
        ("--base empty old.yaml", 0, "+ person ada"),
        ("--base old.yaml empty --fail-on deletion", 3, "- ada is deleted"),
        ("--base new.yaml old.yaml", 1, "in the base has a variable without a value"),
        ("--base old.yaml old.yaml renamed.yaml", 1, "default/ada is defined twice"),
        ("--base old.yaml new.yaml", 1, "the variable WHO has no value"),
        ("--base old.yaml typo.yaml --var WHO=ada", 1, "spec.member: there is no such field"),
        ("--base missing.yaml old.yaml", 1, "cannot read missing.yaml"),
        ("--base - -", 1, "standard input can be read only once"),
        ("--base old.yaml old.yaml --fail-on typo", 1, "invalid value 'typo'"),
        ("old.yaml", 1, "--base"),
    ] {
        let (actual, text) = plan(&scratch, arguments);
        assert!(actual == code && text.contains(words), "{arguments}: {actual}\n{text}");
    }
    let json = |file: &str| plan(&scratch, &format!("--base old.yaml {file} --var WHO=ada -o json")).1;
    assert_eq!(json("saved.yaml"), json("new.yaml"));
    let report: Value = serde_json::from_str(&json("new.yaml")).unwrap();
    assert_eq!(report["kinds"], json!(["admin", "gain", "loss"]));
    assert_eq!(report["kanidms"][0]["access"][0]["accounts"], json!([{"name": "ada", "path": ["idm_service_desk"]}]));
}

#[test]
fn admission_allows_an_address_once_and_frees_it_when_it_is_given_up() {
    let kubectl = namespace("unique");
    let with_mail = |name: &str, address: &str| -> Value {
        serde_saphyr::from_str(&person(name).replace(&format!("{name}@"), &format!("{address}@"))).unwrap()
    };
    kubectl.send("apply", &with_mail("ada", "shared")).unwrap();
    let warning = "KanidmPersonAccount unique/ada already has the address \"shared@example.com\"";
    let warned = || Ok(kubectl.send("create --dry-run=server", &with_mail("bob", "shared"))?.stderr.contains(warning));
    kaniward_harness::until("the index to have it", warned).unwrap();
    let denied = kubectl.offer("create", &with_mail("bob", "shared")).unwrap();
    assert!(!denied.ok && denied.stderr.contains("mail[0]") && denied.stderr.contains("[value-taken]"), "{denied:#?}");

    kubectl.send("apply", &with_mail("ada", "own")).unwrap();
    eventually("the address to be free", || kubectl.send("create", &with_mail("bob", "shared"))).unwrap();
}

#[test]
fn an_external_kanidm_has_no_server_fields_gets_no_pod_and_dials_no_private_address() {
    let kubectl = namespace("external");
    let mut external = documents("examples/external.yaml").remove(0);
    external["spec"]["external"]["url"] = json!("https://localhost:1");
    for (patch, expected) in [
        (json!({"storage": {"emptyDir": {}}}), "spec.storage: it is about servers that Kaniward runs"),
        (json!({"external": {"url": "http://localhost"}}), "is not a server's URL"),
        (json!({"external": {"url": "https://user@localhost/path"}}), "is not a server's URL"),
    ] {
        let mut object = external.clone();
        json_patch::merge(&mut object["spec"], &patch);
        let reply = kubectl.offer("create", &object).unwrap();
        assert!(
            !reply.ok && reply.stderr.contains(expected) && reply.stderr.contains("[external-invalid]"),
            "{reply:#?}"
        );
    }
    kubectl.send("create", &external).unwrap();
    assert!(kubectl.await_condition("kanidm/legacy", "Ready", "SecretMissing").unwrap().contains("legacy-token"));
    kubectl.put_secret("legacy-token", &json!({"token": "a.b.c"})).unwrap();
    let message = kubectl.await_condition("kanidm/legacy", "Ready", "Unreachable").unwrap();
    assert!(message.contains("its address is not public"), "{message}");
    assert_eq!(kubectl.list("statefulsets,pvc,services").unwrap(), [json!(null); 0]);

    let inside = json!({"spec": {"external": null, "replicaGroups": [{"name": "main", "replicas": 1}]}});
    assert!(kubectl.offer_patch("kanidm/legacy", &inside).unwrap().stderr.contains("it cannot be removed"));
}

/// Groups form a tree of five children each, every person is in two, and there is a client for every ten.
fn company(persons: usize, everyone_is_admin: bool) -> String {
    let groups = persons / 20;
    let mut members = vec![vec![]; groups];
    let mut text = String::new();
    for number in 0..persons {
        text += &person(&format!("p{number}"));
        members[number % groups].push(format!("p{number}"));
        members[(number * 7 + 1) % groups].push(format!("p{number}"));
    }
    for number in 1..groups {
        members[(number - 1) / 5].push(format!("g{number}"));
    }
    for (number, members) in members.iter_mut().enumerate() {
        members.sort();
        members.dedup();
        text += &identity("KanidmGroup", &format!("g{number}"), &format!("members: [{}]", members.join(", ")));
    }
    for number in (0..groups).step_by(10) {
        let mut spec =
            "displayname: App\n  origin: https://app.example.com\n  redirectUrl: [https://app.example.com/back]"
                .to_owned();
        write!(spec, "\n  scopeMap: [{{group: g{number}, scopes: [openid, email]}}]").unwrap();
        text += &identity("KanidmOAuth2Client", &format!("app{number}"), &spec);
    }
    let admins = if everyone_is_admin { "g0" } else { "p0" };
    text + &identity("KanidmGroup", "desk", &format!("kanidmName: idm_service_desk\n  members: [{admins}]"))
}

#[test]
#[ignore = "a benchmark; run tests/bench"]
fn bench_plan() {
    let mut smallest = None;
    for persons in [10_000, 30_000, 100_000] {
        let scratch = Scratch::new().unwrap();
        fs::write(scratch.join("old.yaml"), company(persons, false)).unwrap();
        fs::write(scratch.join("new.yaml"), company(persons, true)).unwrap();
        let start = Instant::now();
        let mut command = Command::new(PROGRAM);
        command.args(["plan", "--base", "old.yaml", "new.yaml"]).current_dir(scratch.join(""));
        let mut child = command.stdout(fs::File::create(scratch.join("plan")).unwrap()).spawn().unwrap();
        let mut peak = 0.0;
        while child.try_wait().unwrap().is_none() {
            let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
            let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
            peak = line.map_or(peak, |kib| kib.parse::<f64>().unwrap() / 1024.0);
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        let time = start.elapsed();
        assert!(fs::read_to_string(scratch.join("plan")).unwrap().contains(&format!("+ {} accounts", persons - 1)));
        let (first_time, first_peak) = *smallest.get_or_insert((time, peak));
        println!(
            "{persons} persons: {time:.2?}, {:.1}x; {peak:.0} MiB, {:.1}x",
            time.div_duration_f64(first_time),
            peak / first_peak
        );
    }
}
