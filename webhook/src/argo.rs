//! Argo CD Applications that manage something of ours. This is an early warning: Applications often
//! live in another cluster, so the guards on the objects themselves are what holds.

use kaniward_api::{Finding, Findings, GROUP, Rule};
use serde_json::Value;

use crate::{Policy, cluster::Cluster, review::Request};

const OPTIONS: &str = "spec.syncPolicy.syncOptions";
const SYNC: &str = "operation.sync";
const REPLACE: &str = "Replace=true";
const OUT_OF_SYNC_ONLY: &str = "ApplyOutOfSyncOnly=true";

fn items(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}

/// Whether an entry of `status.resources` or of a selective sync is ours. The latter may lack its namespace.
fn is_ours(resource: &Value, policy: &Policy) -> bool {
    let text = |field: &str| resource[field].as_str().unwrap_or_default();
    match (text("group"), text("kind")) {
        (GROUP, "Kanidm") => true,
        ("apiextensions.k8s.io", "CustomResourceDefinition") => {
            text("name").split_once('.').is_some_and(|(_, group)| group == GROUP)
        }
        ("apps", "Deployment") => text("name") == policy.name && ["", &policy.namespace].contains(&text("namespace")),
        _ => false,
    }
}

pub async fn validate(request: &Request, cluster: &impl Cluster, policy: &Policy) -> Findings {
    let new = &request.object;
    let old = &request.old_object;
    // The stored status counts too, because a replace of the Application comes without one.
    if ![new, old].iter().any(|app| items(&app["status"]["resources"]).iter().any(|resource| is_ours(resource, policy)))
    {
        return vec![];
    }
    let has =
        |app: &Value, option: &str| items(&app["spec"]["syncPolicy"]["syncOptions"]).iter().any(|each| each == option);
    let gains = |option: &str| has(new, option) && !has(old, option);
    let sync = &new["operation"]["sync"];
    let starts = sync.is_object() && *sync != old["operation"]["sync"] && sync["dryRun"] != true;
    let is_manual = new["operation"]["initiatedBy"]["automated"] != true;
    let selected = items(&sync["resources"]);
    let strategy = &sync["syncStrategy"];

    let mut findings = vec![];
    let deny = |field, what: &str, remedy| {
        let problem =
            format!("{what} can delete or overwrite the Kanidm, CRDs or Kaniward that this Application manages");
        Finding::error(Rule::ReplaceForceProhibited, field, problem).remedy(remedy)
    };
    if gains(REPLACE) {
        findings.push(deny(OPTIONS, REPLACE, "Remove it; ServerSideApply=true is safe"));
    }
    if starts && (selected.is_empty() || selected.iter().any(|resource| is_ours(resource, policy))) {
        let is_forced =
            if strategy["apply"].is_object() { &strategy["apply"] } else { &strategy["hook"] }["force"] == true;
        findings.extend(is_forced.then(|| deny(SYNC, "a forced sync", "Sync without force")));
        if items(&sync["syncOptions"]).iter().any(|option| option == REPLACE) {
            // An automatic sync only repeats an option that was already there.
            let finding = deny(SYNC, "a replacing sync", "Sync without Replace");
            findings.push(if is_manual { finding } else { finding.into_warning() });
        }
    }

    let skips_hooks = starts && is_manual && (!selected.is_empty() || strategy["apply"].is_object());
    let partial = [
        (skips_hooks, SYNC, "this sync skips the hooks that migrate them", "Sync the whole Application"),
        (gains(OUT_OF_SYNC_ONLY), OPTIONS, "this option can leave parts of the move out", "Add it after the migration"),
    ];
    // If the state of the migration cannot be read, the request passes, as it would if the webhook were down.
    if partial.iter().any(|(applies, ..)| *applies)
        && cluster.is_migration_pending(&policy.namespace).await.unwrap_or(false)
    {
        for (_, field, problem, remedy) in partial.into_iter().filter(|(applies, ..)| *applies) {
            findings.push(
                Finding::error(
                    Rule::MigrationPending,
                    field,
                    format!("the persons have yet to move to their corrected CRD, and {problem}"),
                )
                .remedy(remedy),
            );
        }
    }
    findings
}
