//! `kaniward check`.

use std::io;

use kaniward_process::is_coloured;

use super::output::print;
use crate::cli::{CheckOptions, CheckOutput, ClusterOptions};

/// Returns whether nothing would be denied.
pub async fn run(cluster: &ClusterOptions, options: &CheckOptions) -> anyhow::Result<bool> {
    let inputs = kaniward_check::read(&options.paths, options.variables.values())?;
    let live = if options.live { Some(cluster.client().await?) } else { None };
    // Without --live, the result must not depend on whatever kubeconfig the machine has.
    let namespace = live.as_ref().map(kube::Client::default_namespace).or(cluster.namespace.as_deref());
    let report = kaniward_check::check(&inputs, namespace.unwrap_or("default"), live.clone()).await?;
    print(&match options.output {
        CheckOutput::Text => report.to_text(is_coloured(&io::stdout())),
        CheckOutput::Json => format!("{:#}\n", report.to_json()),
        CheckOutput::Sarif => format!("{:#}\n", report.to_sarif()),
    })?;
    Ok(report.errors() == 0)
}
