//! Judging manifests in files by the schema and the webhook's own rules.
//!
//! ```text
//! input (bytes → text) → yaml (text → nodes) → manifest (nodes → objects) → schema, judge, gitops → report
//! ```

mod gitops;
mod input;
mod judge;
mod manifest;
mod report;
mod schema;
mod secrets;
#[cfg(test)]
mod tests;
mod yaml;

use kaniward_api::Finding;
use kube::Client;

pub use input::{Input, read};
pub use report::Report;

use manifest::Manifest;
use report::Located;

/// Why nothing could be checked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A path that was named.
    #[error("cannot read {0}: {1}")]
    Path(String, std::io::Error),
    /// A check of nothing must not pass.
    #[error("there is no manifest in {0}. A folder is searched for .yaml, .yml and .json files")]
    Empty(String),
    /// A read for `--live`.
    #[error("cannot read {0} from the cluster: {1}")]
    Cluster(String, String),
}

/// Checks all inputs as one change. Manifests without a namespace go into `namespace`.
///
/// With `live`, what the inputs do not show is looked up there. Nothing is written.
pub async fn check(inputs: &[Input], namespace: &str, live: Option<Client>) -> Result<Report, Error> {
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

    let mut judge = judge::Judge::new(&manifests, live).await?;
    let mut checked = 0;
    for manifest in &manifests {
        let found = if manifest.is_meant_for_us() {
            let mut found = schema::check(manifest);
            // The rules would only repeat that it does not decode.
            if found.iter().all(schema::is_superficial) {
                let ruled: Vec<_> = judge.judge(manifest).await;
                found.retain(|own: &Finding| ruled.iter().all(|other| other.field != own.field));
                found.extend(ruled);
            }
            found
        } else if let Some(found) = gitops::check(manifest, &manifests) {
            found
        } else {
            continue;
        };
        checked += 1;
        findings.extend(found.into_iter().map(|finding| Located::new(manifest, finding)));
    }
    Ok(Report::new(findings, inputs.len(), checked))
}
