//! `cargo demo`: Kaniward against a real local API server, with one request for each main rule.

use std::{
    io::{IsTerminal, stdout},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use kaniward_harness::{Installation, Kubectl, Reply, TestCertificate, repository};
use serde_json::{Value, json};

/// Runs Kaniward against a real local kube-apiserver and etcd, and shows what it does.
#[derive(Parser)]
#[command(name = "cargo demo", bin_name = "cargo demo")]
struct Options {
    /// Leave everything running until Ctrl-C, and print the KUBECONFIG
    #[arg(long)]
    keep: bool,
}

fn main() -> ExitCode {
    // The harness starts this same program as the operator, which saves building a second one.
    if std::env::args().next().as_deref() == Some("kaniward") {
        return kaniward::main();
    }
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("The demo failed: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<()> {
    heading("Starting etcd, kube-apiserver and Kaniward");
    let installation = Installation::new(std::env::current_exe()?, &[])?;
    let _replica = installation.start(&[])?;
    let kubectl = installation.kubectl().new_namespace("identity")?;
    println!(
        "Kubernetes {} is up, with the chart applied.",
        text(&json_of(&kubectl, "version -o json")?["serverVersion"]["gitVersion"])
    );

    let manifest = std::fs::read_to_string(repository("examples/kanidm.yaml"))?;
    show_good(&kubectl, &manifest)?;
    show_bad(&kubectl, &serde_saphyr::from_str(&manifest)?)?;

    if options.keep {
        heading("Running until Ctrl-C");
        println!("export KUBECONFIG={}", kubectl.kubeconfig.display());
        println!("{} get kanidms -n identity", kubectl.command().get_program().display());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(tokio::signal::ctrl_c())?;
    }
    heading("Done; stopping everything");
    Ok(())
}

fn show_good(kubectl: &Kubectl, manifest: &str) -> Result<()> {
    heading("A good manifest: examples/kanidm.yaml");
    let tls = TestCertificate::new("idm.example.com")?;
    kubectl.put_secret("idm-tls", &json!({"tls.crt": tls.certificate, "tls.key": tls.key}))?;
    println!("{} {}", paint("32", "admitted"), kubectl.feed("apply -f -", manifest)?.stdout.trim());

    heading("What the webhook filled in");
    let sent: Value = serde_saphyr::from_str(manifest)?;
    let stored = kubectl.get("kanidm/idm")?;
    for (field, value) in stored["spec"].as_object().context("no spec")? {
        if sent["spec"].get(field).is_none() {
            println!("+ spec.{field}: {value}");
        }
    }

    heading("What the controller made");
    kubectl.await_condition("kanidm/idm", "ChildrenApplied", "Applied")?;
    print!("{}", kubectl.run("get statefulsets,services,configmaps,secrets -l kanidm.kaniop.rs/cluster=idm -o name")?);
    print!("\n{}", kubectl.run("get kanidms")?);
    let why = kubectl.await_condition("kanidm/idm", "Ready", "ReplicasNotReady")?;
    println!("It is not Ready ({why}): this control plane has no node to run pods on.");
    Ok(())
}

fn show_bad(kubectl: &Kubectl, good: &Value) -> Result<()> {
    let variant = |patch: Value| {
        let mut object = good.clone();
        json_patch::merge(&mut object, &patch);
        object
    };
    let peer = json!({
        "name": "north",
        "hostname": "north.example.com",
        "port": 8444,
        "certificate": {"name": "peer-cert", "key": "tls.der.b64url"},
    });
    kubectl.put_secret("old-admin-passwords", &json!({"ADMIN_PASSWORD": "left over"}))?;
    let uid = kubectl.get("kanidm/idm")?["metadata"]["uid"].clone();

    let requests = [
        (
            "A peer whose certificate is missing",
            "apply",
            json!({"spec": {"externalReplicationNodes": [peer]}}),
            "replication-secret-missing",
        ),
        (
            "A new Kanidm over a left-over admin Secret",
            "create",
            json!({"metadata": {"name": "old"}}),
            "admin-secret-exists",
        ),
        (
            "Argo CD's Replace=true",
            "apply",
            json!({"metadata": {"annotations": {"argocd.argoproj.io/sync-options": "Replace=true"}}}),
            "replace-force-prohibited",
        ),
        ("A forced replace", "replace --force", json!({}), "replace-force-prohibited"),
        (
            "A typo in the domain, with force",
            "apply --force",
            json!({"spec": {"domain": "idm.exmaple.com"}}),
            "domain-changed",
        ),
        ("Storage dropped from the manifest", "apply", json!({"spec": {"storage": null}}), "storage-abandoned"),
        (
            "Several faults, answered at once",
            "apply",
            json!({"spec": {"origin": "https://example.org", "replicaGroups": [{"name": "main", "replicas": -1}]}}),
            "origin-invalid",
        ),
    ];
    for (title, verb, patch, rule) in requests {
        heading(&format!("{title}: kubectl {verb}"));
        show_denial(&kubectl.offer(verb, &variant(patch))?, rule)?;
    }

    ensure!(kubectl.get("kanidm/idm")?["metadata"]["uid"] == uid, "the Kanidm was replaced");
    println!("\nThe Kanidm is still the same object, uid {}.", text(&uid));
    Ok(())
}

fn show_denial(reply: &Reply, rule: &str) -> Result<()> {
    ensure!(!reply.ok && reply.stderr.contains(&format!("[{rule}]")), "expected a denial by {rule}, but got {reply:?}");
    let (_, findings) = reply
        .stderr
        .split_once("denied the request: ")
        .or(reply.stderr.split_once("denied request: "))
        .context("no denial")?;
    for finding in findings.lines() {
        println!("{} {finding}", paint("31", "denied"));
    }
    Ok(())
}

fn json_of(kubectl: &Kubectl, arguments: &str) -> Result<Value> {
    Ok(serde_json::from_str(&kubectl.run(arguments)?)?)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn heading(title: &str) {
    println!("\n{}", paint("1", &format!("== {title}")));
}

fn paint(code: &str, text: &str) -> String {
    let has_colour = stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    if has_colour { format!("\x1b[{code}m{text}\x1b[0m") } else { text.to_owned() }
}
