//! Checking manifests in files against the schema and the webhook's own rules.
//!
//! ```text
//! input (bytes → text) → yaml (text → nodes) → variables → manifest (nodes → objects) → schema, admission, gitops → report
//! ```

mod admission;
mod error;
mod gitops;
mod input;
mod manifest;
mod report;
mod schema;
mod secrets;
mod template;
#[cfg(test)]
mod tests;
mod variables;
mod yaml;

use kaniward_api::{Finding, Findings, GROUP, Rule};
use kube::Client;
use serde_json::Value;

pub use error::Error;
pub use input::{Input, read};
pub use report::Report;
pub use variables::{Variables, parse_variable};

use manifest::Manifest;
use report::Located;

/// The Kubernetes objects in some inputs, for a command that needs no more than that. A fault has its place in it.
pub fn objects(inputs: &[Input], namespace: &str) -> Result<Vec<Value>, String> {
    let mut objects = vec![];
    for input in inputs {
        match Manifest::all_in(input, namespace) {
            Ok(found) => objects.extend(found.into_iter().map(|manifest| manifest.object)),
            // A folder may hold templates and other files that are not manifests.
            Err(_) if input.is_from_folder && !input.text.contains(GROUP) => {}
            Err(fault) => return Err(format!("{}:{}: {}. {}", input.name, fault.at.line, fault.problem, fault.remedy)),
        }
    }
    Ok(objects)
}

/// Checks all inputs as one change. Manifests without a namespace go into `namespace`.
///
/// With `live`, what the inputs do not show is looked up there. Nothing is written.
pub async fn check(inputs: &[Input], namespace: &str, live: Option<Client>) -> Result<Report, Error> {
    check_and_keep(inputs, namespace, live).await.map(|(report, _)| report)
}

/// The same, and the objects too.
pub async fn check_and_keep(
    inputs: &[Input],
    namespace: &str,
    live: Option<Client>,
) -> Result<(Report, Vec<Value>), Error> {
    let mut manifests = vec![];
    let mut findings = vec![];
    for input in inputs {
        match Manifest::all_in(input, namespace) {
            Ok(found) => manifests.extend(found),
            Err(fault) => findings.push(Located::unreadable(input, fault)),
        }
    }
    if manifests.is_empty() && !findings.iter().any(Located::is_error) {
        return Err(Error::Empty(inputs.iter().map(|input| &*input.name).collect::<Vec<_>>().join(", ")));
    }

    let mut admission = admission::Admission::new(&manifests, live).await?;
    let mut checked = 0;
    for manifest in &manifests {
        let found = if schema::is_meant_for_us(manifest) {
            let mut found = schema::check(manifest);
            // If it does not decode, the rules would only repeat that.
            if found.iter().all(schema::leaves_it_decodable) {
                let mut by_rules = admission.review(manifest).await;
                // The schema has found these too, and can suggest what was meant.
                by_rules.retain(|finding| finding.rule != Rule::FieldUnknown || !finding.is_error());
                found.retain(|own: &Finding| by_rules.iter().all(|other| other.field != own.field));
                found.extend(by_rules);
            }
            explain_by_variables(manifest, found)
        } else if let Some(found) = gitops::check(manifest, &manifests) {
            found
        } else {
            continue;
        };
        checked += 1;
        findings.extend(found.into_iter().map(|finding| Located::new(manifest, finding)));
    }
    Ok((Report::new(findings, inputs.len(), checked), manifests.into_iter().map(|manifest| manifest.object).collect()))
}

/// Replaces the findings that a variable without a value has caused with one that says so.
///
/// Where it causes none, and no variable was given, the text may be meant as it stands, so that only warns.
fn explain_by_variables(manifest: &Manifest<'_>, mut found: Findings) -> Findings {
    let is_caused = |finding: &mut Finding| {
        manifest.unfilled.iter().any(|unfilled| finding.field == unfilled.field || finding.problem.contains("${"))
    };
    let caused: Findings = found.extract_if(.., is_caused).collect();
    let is_meant = !manifest.input.variables.is_empty() || caused.iter().any(Finding::is_error);
    found.extend(manifest.unfilled.iter().cloned().map(|each| if is_meant { each } else { each.into_warning() }));
    found
}
