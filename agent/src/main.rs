//! `kaniward-agent`: the supervisor alone, which `kaniward agent run` becomes in a pod.

use anyhow::Context;
use kaniward_agent::Launch;
use kaniward_process::{exit_on_panic, runtime};

fn main() -> anyhow::Result<()> {
    exit_on_panic();
    let launch = serde_json::from_str(&std::env::args().nth(1).unwrap_or_default());
    let launch: Launch = launch.context("this program is started by `kaniward agent run`")?;
    launch.logging.start()?;
    runtime(2)?.block_on(launch.supervise())
}
