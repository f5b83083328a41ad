//! The command line, and the wiring behind it. It is a library so that the demo can be the program.

mod cli;
mod commands;
mod operator;
mod telemetry;

use std::{process::ExitCode, time::Duration};

use anyhow::Context;
use clap::{CommandFactory, Parser};
use kaniward_api::{layout::Paths, task::TaskResult};
use kaniward_process::{LogOptions, runtime, until_signalled};

use cli::{AgentCommand, Cli, Command};
use commands::{
    adopt, audit, backup, backups, check, credentials, export, import, migrate, output::print, plan, restore, status,
};
pub use kaniward_process::exit_on_panic;

/// Every resync reads a whole directory and drops it again. glibc would keep that memory, once for each thread.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The code with which clap exits on a usage error. `check` also uses it when it cannot run, since 1 means that it
/// found errors.
const USAGE_EXIT_CODE: u8 = 2;

/// In a Job, the server program is on the image's path.
const KANIDMD: &str = "kanidmd";

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    exit_on_panic();
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() && is_plan() => {
            error.print().ok();
            return ExitCode::FAILURE;
        }
        Err(error) => error.exit(),
    };
    let failure = if matches!(cli.command, Command::Check(_)) { USAGE_EXIT_CODE.into() } else { ExitCode::FAILURE };
    start(cli).unwrap_or_else(|error| {
        eprintln!("kaniward: {error:#}");
        failure
    })
}

/// For `plan`, clap's code for a usage error means that there are changes, so a wrong flag must not give it.
fn is_plan() -> bool {
    Cli::command().ignore_errors(true).try_get_matches().is_ok_and(|matches| matches.subcommand_name() == Some("plan"))
}

fn start(cli: Cli) -> anyhow::Result<ExitCode> {
    runtime(4)?.block_on(async {
        let traces = telemetry::start(&cli)?;
        let outcome = Box::pin(execute(cli)).await;
        if let Some(Err(error)) = traces.map(|traces| traces.shutdown()) {
            tracing::warn!(%error, "cannot send the last traces");
        }
        outcome
    })
}

async fn execute(Cli { command, cluster, logging }: Cli) -> anyhow::Result<ExitCode> {
    match command {
        Command::Check(options) => return Ok(u8::from(!check::run(&cluster, &options).await?).into()),
        Command::Plan(options) => return plan::run(&cluster, &options).await,
        Command::Audit(options) => audit::run(&cluster, &options).await,
        Command::Export(options) => export::run(&cluster, &options).await,
        Command::Adopt(options) => adopt::run(&cluster, &options).await,
        Command::Status(options) => status::run(&cluster, &options).await,
        Command::Password(options) => credentials::password(&cluster, &options).await,
        Command::ResetLink(options) => credentials::reset_link(&cluster, &options).await,
        Command::Unlock(options) => credentials::unlock(&cluster, &options).await,
        Command::Backup(options) => backup::run(&cluster, options).await,
        Command::Backups(options) => backups::run(&cluster, &options).await,
        Command::Restore(options) => restore::run(&cluster, &options).await,
        Command::Run(options) => until_signalled(|stop| Box::pin(operator::run(&cluster, *options, stop))).await,
        Command::Migrate(options) => until_signalled(|stop| migrate::run(&cluster, options, stop)).await,
        Command::Crds => print(&serde_saphyr::to_string_multiple(&kaniward_api::crd::all())?),
        Command::Import(options) => import::run(&options),
        Command::Completions { shell } => {
            let mut script = vec![];
            clap_complete::generate(shell, &mut Cli::command(), "kaniward", &mut script);
            print(&String::from_utf8_lossy(&script))
        }
        Command::Agent(command) => agent(command, logging).await,
    }
    .map(|()| ExitCode::SUCCESS)
}

async fn agent(command: AgentCommand, logging: LogOptions) -> anyhow::Result<()> {
    match command {
        AgentCommand::Task { json } => {
            let task = serde_json::from_str(&json).context("that is not a task")?;
            as_job(kaniward_agent::perform(&task, &Paths::under("/"), KANIDMD.as_ref())).await
        }
        AgentCommand::Repository { json, delay_seconds, jitter_seconds } => {
            let task = serde_json::from_str(&json).context("that is not a task")?;
            let delay = Duration::from_secs(u64::from(delay_seconds) + fastrand::u64(..=u64::from(jitter_seconds)));
            as_job(async {
                tokio::time::sleep(delay).await;
                kaniward_agent::work_on_repository(&task, &Paths::under("/"), KANIDMD.as_ref()).await
            })
            .await
        }
        AgentCommand::Install { directory } => kaniward_agent::install(&directory)
            .with_context(|| format!("cannot copy the agent to {}", directory.display())),
        AgentCommand::Run(options) => kaniward_agent::Launch { options, logging }.hand_over().await,
    }
}

/// The outcome becomes the container's termination message, which is where the controller reads it.
async fn as_job(work: impl Future<Output = Result<TaskResult, String>>) -> anyhow::Result<()> {
    until_signalled(async |stop| {
        let Some(outcome) = stop.run_until_cancelled(Box::pin(work)).await else {
            // This is the code of a process that SIGTERM ended. The Job tries again after any code but 1.
            std::process::exit(143);
        };
        let message = outcome.as_ref().map_or_else(String::clone, |result| serde_json::json!(result).to_string());
        std::fs::write("/dev/termination-log", message).context("cannot write the termination message")?;
        outcome.map(drop).map_err(anyhow::Error::msg)
    })
    .await
}
