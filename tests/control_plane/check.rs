//! `kaniward check`, beside the real API server.

use kaniward_harness::{Kubectl, Scratch, repository};
use serde_json::{Value, json};

use crate::support::*;

/// The errors, each as its field and rule.
fn errors(kubectl: &Kubectl, arguments: &str, input: &str) -> Vec<String> {
    errors_by_line(kubectl, arguments, input).into_iter().map(|(_, error)| error).collect()
}

fn errors_by_line(kubectl: &Kubectl, arguments: &str, input: &str) -> Vec<(Value, String)> {
    let reply = kaniward(kubectl, &format!("check -o json {arguments}"), input);
    let report: Value = serde_json::from_str(&reply.stdout).unwrap_or_else(|_| panic!("{reply:#?}"));
    let found = report["findings"].as_array().unwrap().iter().filter(|found| found["severity"] == "error");
    let describe = |found: &Value| format!("{} {}", found["field"], found["rule"]).replace('"', "");
    let found: Vec<_> = found.map(|found| (found["line"].clone(), describe(found))).collect();
    assert_eq!(reply.code, Some((!found.is_empty()).into()));
    found
}

fn yaml_files(folder: &str) -> Vec<String> {
    let names = std::fs::read_dir(repository(folder)).unwrap().map(|entry| entry.unwrap().file_name());
    let mut files: Vec<_> = names.map(|name| format!("{folder}/{}", name.display())).collect();
    files.retain(|file| repository(file).extension().is_some_and(|extension| extension == "yaml"));
    files
}

#[test]
fn both_admit_every_example_and_sample() {
    let kubectl = namespace("examples");
    let samples = yaml_files("tests/samples").into_iter().filter(|file| file.contains(|c: char| c.is_ascii_digit()));
    let files: Vec<_> = yaml_files("examples").into_iter().chain(samples).collect();
    assert!(files.len() >= 16);
    for file in &files {
        assert_eq!(errors(&kubectl, file, ""), [""; 0], "{file}");
    }
    let ours =
        files.iter().flat_map(|file| documents(file)).filter(|object| object["apiVersion"] == "kaniop.rs/v1beta1");
    let objects: Vec<_> = ours.map(|object| patched(object, json!({"metadata": {"namespace": null}}))).collect();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    kubectl.send("create --dry-run=server --validate=strict", &list).unwrap();
    assert_eq!(errors(&kubectl, "examples", ""), [""; 0]);
}

#[test]
fn it_finds_every_fault_that_the_api_server_is_shown_to_deny() {
    let kanidms = documents("tests/samples/faults.yaml");
    let identities = documents("tests/samples/identity-faults.yaml");
    let others = identities[1].as_object().unwrap().iter().map(|(kind, cases)| (&**kind, &identities[0][kind], cases));
    let kinds = [("Kanidm", &kanidms[0], &kanidms[1])].into_iter().chain(others);
    let cases: Vec<_> = kinds
        .flat_map(|(kind, base, cases)| cases.as_array().unwrap().iter().map(move |case| (kind, base, case)))
        .collect();
    // One run for all, each on a line and in a namespace of its own.
    let objects = cases.iter().enumerate().map(|(index, (kind, base, case))| {
        let spec = patched((*base).clone(), case.get("spec").cloned().unwrap_or(json!({})));
        let metadata = json!({"name": case["name"].as_str().unwrap_or("ada"), "namespace": format!("case-{index}")});
        json!({"apiVersion": "kaniop.rs/v1beta1", "kind": kind, "metadata": metadata, "spec": spec}).to_string()
    });
    let all = errors_by_line(&shared().kubectl(), "-", &objects.collect::<Vec<_>>().join("\n---\n"));
    for (index, (_, _, case)) in cases.iter().enumerate() {
        let found: Vec<_> = all.iter().filter(|(line, _)| *line == index * 2 + 1).map(|(_, error)| error).collect();
        // The schema can name an absent field, where the webhook names its parent.
        let [field, rule] = ["field", "rule"].map(|key| case[key].as_str().unwrap());
        assert!(matches!(found[..], [only] if only.starts_with(field) && only.ends_with(rule)), "{case}: {found:?}");
    }
}

#[test]
fn both_read_the_corners_of_yaml_alike() {
    let kubectl = namespace("corners");
    let example = std::fs::read_to_string(repository("examples/kanidm.yaml")).unwrap();
    let mut verdicts = vec![];
    for (from, to) in [
        ("name: main", "name: no"),
        ("name: main", "name: 'no'"),
        ("name: main", "name: 1e3"),
        ("name: main", "name: 2026-01-01"),
        ("name: main", "name: !!str 12"),
        ("name: main", "<<: {name: main}"),
        ("replicas: 1", "replicas: 0x1"),
        ("replicas: 1", "replicas: 1.0"),
        ("replicas: 1", "replicas: 1.5"),
        ("replicas: 1", "replicas: 0144"),
        ("replicas: 1", "replicas: 0145"),
        ("replicas: 1", "replicas: 9999999999"),
        ("replicas: 1", "replicas:"),
        ("replicas: 1", "replicas: 1\n      primaryNode: on"),
        ("replicas: 1", "replicas: 1\n      primaryNode: 'true'"),
        ("replicas: 1", "replicas: 1\n      role:"),
        ("replicas: 1", "replicas: 1\n      rol: write_replica"),
        ("replicas: 1", "replicas: 1\n      <<: {replicas: -1}"),
        ("storage: 1Gi", "storage: 1073741824"),
        ("[ReadWriteOnce]", "[ReadWriteOnce, null]"),
        ("name: idm", "name: idm\n  label: {}"),
        ("name: idm", "name: idm\n  labels: {a: b c}"),
        ("name: idm", "name: idm\n  annotations: {kaniop.rs/paused: true}"),
        ("name: idm", "generateName: idm-"),
        ("\n", "\r\n"),
    ] {
        let text = example.replace(from, to);
        let reply = kubectl.attempt("create --dry-run=server --validate=strict -f -", &text).unwrap();
        assert_eq!(errors(&kubectl, "-", &text).is_empty(), reply.ok, "{to}: {reply:#?}");
        verdicts.push(reply.ok);
    }
    assert!(verdicts.contains(&true) && verdicts.contains(&false));
}

#[test]
fn live_settles_what_the_input_does_not_show_and_judges_changes() {
    let kubectl = namespace("live");
    let peered = kanidm(with_peer(false)).to_string();
    assert_eq!(errors(&kubectl, "-", &peered), [""; 0]);
    assert_eq!(
        errors(&kubectl, "--live -", &peered),
        ["spec.externalReplicationNodes[0].certificate replication-secret-missing"]
    );
    let certificate = kaniward_harness::TestCertificate::new("north.example.com").unwrap().certificate;
    kubectl.put_secret("peer-cert", &json!({"cert": certificate})).unwrap();
    assert_eq!(errors(&kubectl, "--live -", &peered), [""; 0]);
    assert!(!kubectl.has(IDM).unwrap());

    create(&kubectl, &kanidm(json!({})));
    kubectl.feed("create -f -", &std::fs::read_to_string(repository("examples/identities.yaml")).unwrap()).unwrap();
    assert_eq!(errors(&kubectl, "--live examples/kanidm.yaml examples/identities.yaml", ""), [""; 0]);
    let moved = kanidm(json!({"spec": {"domain": "other.example.com"}})).to_string();
    assert_eq!(errors(&kubectl, "--live -", &moved), ["spec.domain domain-changed"]);
    let namesake = patched(documents("examples/identities.yaml").remove(1), json!({"metadata": {"name": "wiki"}}));
    assert_eq!(errors(&kubectl, "--live -", &namesake.to_string()), ["metadata.name entry-name-taken"]);
}

#[test]
fn misuse_exits_with_2_and_says_why() {
    let kubectl = shared().kubectl();
    let empty = Scratch::new().unwrap();
    for (arguments, cause) in [
        ("check".to_owned(), "<PATH>"),
        ("check absent.yaml".to_owned(), "cannot read absent.yaml: No such file"),
        ("check -".to_owned(), "there is no manifest in <stdin>"),
        (format!("check {}", empty.join("").display()), "there is no manifest in"),
        ("check --live --context=absent examples".to_owned(), "get-contexts"),
    ] {
        let reply = kaniward(&kubectl, &arguments, "");
        assert!(reply.code == Some(2) && reply.stderr.contains(cause), "{reply:#?}");
    }
}
