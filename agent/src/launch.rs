//! Getting the agent into a pod, and starting it there.
//!
//! Code is most of an agent's memory, and one runs in every Kanidm pod. So `kaniward agent run` hands over to
//! `kaniward-agent`, a small program that has nothing but the supervisor.

use std::{
    env, fs, io,
    net::IpAddr,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Context;
use clap::Args;
use kaniward_api::layout::{self, BIN_DIR, Paths};
use kaniward_process::{LogOptions, until_signalled};
use serde::{Deserialize, Serialize};

use crate::settings::Settings;

const PROGRAM: &str = "kaniward";
const SMALL_PROGRAM: &str = "kaniward-agent";

/// The flags of `kaniward agent run`.
#[derive(Args, Serialize, Deserialize)]
pub struct Options {
    /// The name of this pod
    #[arg(long, env)]
    pub pod_name: String,
    /// The directory that the pod's volumes are mounted below
    #[arg(long, default_value = "/")]
    pub root: PathBuf,
    /// The server program
    #[arg(long, default_value = "kanidmd")]
    pub kanidmd: PathBuf,
    /// The address to listen on [default: all]
    #[arg(long)]
    pub listen_address: Option<IpAddr>,
    /// The port for the operator's orders
    #[arg(long, default_value_t = layout::AGENT_PORT)]
    pub port: u16,
    /// The port for /livez and /readyz
    #[arg(long, default_value_t = layout::PROBE_PORT)]
    pub probe_port: u16,
}

/// All that an agent is told. The small program gets it as JSON, which spares it a parser of flags.
#[derive(Serialize, Deserialize)]
pub struct Launch {
    /// Its flags.
    pub options: Options,
    /// What it logs.
    pub logging: LogOptions,
}

/// Copies both programs into `directory`, from where the Kanidm container runs them.
pub fn install(directory: &Path) -> io::Result<()> {
    let copy = |source: &Path, name: &str| {
        // An init container can run again while the old copy is in use, and that cannot be overwritten.
        let staged = directory.join(format!("{name}.new"));
        fs::copy(source, &staged)?;
        fs::rename(staged, directory.join(name))
    };
    let own = env::current_exe()?;
    let small = own.with_file_name(SMALL_PROGRAM);
    if small.exists() {
        copy(&small, SMALL_PROGRAM)?;
    }
    copy(&own, PROGRAM)
}

impl Launch {
    /// Becomes the small program. Outside a pod, or from an image that lacks it, this one supervises.
    pub async fn hand_over(self) -> anyhow::Result<()> {
        let small = Path::new(BIN_DIR).join(SMALL_PROGRAM);
        if small.exists() {
            let error = Command::new(&small).arg(serde_json::to_string(&self)?).exec();
            return Err(error).with_context(|| format!("cannot run {}", small.display()));
        }
        self.supervise().await
    }

    /// Supervises the server until a signal.
    pub async fn supervise(self) -> anyhow::Result<()> {
        let Options { pod_name, root, kanidmd, listen_address, port, probe_port } = self.options;
        let paths = Paths::under(root);
        let settings = Settings { pod: pod_name, paths, kanidmd, listen_address, agent_port: port, probe_port };
        until_signalled(async |stop| Ok(crate::run(settings, stop).await?)).await
    }
}
