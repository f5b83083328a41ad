//! `kaniward agent run`, which hands over to a small program that has nothing but the supervisor.
//!
//! Code is most of an agent's memory, and one runs in every Kanidm pod.

use std::{env, io, os::unix::process::CommandExt, path::Path, process::Command};

use anyhow::Context;
use kaniward_agent::Settings;
use kaniward_api::layout::Paths;
use serde::{Deserialize, Serialize};

use crate::{
    cli::{AgentOptions, LogOptions},
    process::{runtime, until_signalled},
    telemetry,
};

const PROGRAM: &str = "kaniward";
const SMALL_PROGRAM: &str = "kaniward-agent";

/// The small program's one argument, as JSON. That spares it a parser of flags.
#[derive(Serialize, Deserialize)]
pub struct Arguments {
    pub agent: AgentOptions,
    pub logging: LogOptions,
}

/// Copies both programs into `directory`, from where the Kanidm container runs them.
pub fn install(directory: &Path) -> io::Result<()> {
    let copy = |source: &Path, name: &str| {
        // An init container can run again while the old copy is in use, and that cannot be overwritten.
        let staged = directory.join(format!("{name}.new"));
        std::fs::copy(source, &staged)?;
        std::fs::rename(staged, directory.join(name))
    };
    let own = env::current_exe()?;
    let small = own.with_file_name(SMALL_PROGRAM);
    if small.exists() {
        copy(&small, SMALL_PROGRAM)?;
    }
    copy(&own, PROGRAM)
}

/// Becomes the small program. In an image that lacks it, this one supervises.
pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let small = env::current_exe()?.with_file_name(SMALL_PROGRAM);
    if small.exists() {
        let error = Command::new(&small).arg(serde_json::to_string(&arguments)?).exec();
        return Err(error).with_context(|| format!("cannot run {}", small.display()));
    }
    supervise(arguments.agent).await
}

/// All that the small program does.
pub fn run_small() -> anyhow::Result<()> {
    let arguments = serde_json::from_str(&env::args().nth(1).unwrap_or_default());
    let Arguments { agent, logging } = arguments.context("it is started by `kaniward agent run`, and not by hand")?;
    telemetry::start_logs(&logging)?;
    runtime(2)?.block_on(supervise(agent))
}

async fn supervise(options: AgentOptions) -> anyhow::Result<()> {
    let settings = Settings {
        pod: options.pod_name,
        paths: Paths::under(options.root),
        kanidmd: options.kanidmd,
        listen_address: options.listen_address,
        agent_port: options.port,
        probe_port: options.probe_port,
    };
    until_signalled(async |stop| Ok(kaniward_agent::run(settings, stop).await?)).await
}
