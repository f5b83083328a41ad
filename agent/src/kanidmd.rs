//! Running Kanidm's commands on a database. They exit with 0 on most failures, so each is checked by its output.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::{Output, Stdio},
};

use kaniward_api::{layout::MANAGED_VARIABLES, version::Minor};
use kaniward_archive::{Backup, is_gzip};
use serde_json::json;
use tokio::{process::Command, task::spawn_blocking};

use crate::{settings::Settings, watchdog};

/// Variables with these prefixes are for the server only. They could send a command's log elsewhere, or make it wait
/// for a trace collector.
const SERVER_ONLY_PREFIXES: [&str; 3] = ["KANIDM_", "OTEL_", "RUST_LOG"];
/// The exceptions to those prefixes: every command needs these to open the database.
const DATABASE_VARIABLES: [&str; 3] = ["KANIDM_CONFIG", "KANIDM_DB_FS_TYPE", "KANIDM_DB_ARC_SIZE"];

/// What a restore or a reindex logs, before it claims success, if no server could start on the result.
const CANNOT_START: &str = "Unable to setup query server";

/// In the error of a command that the agent has ended itself.
pub const WAS_STOPPED: &str = "was stopped, as";

/// The server program, with one configuration file.
pub struct Kanidmd<'a> {
    program: &'a Path,
    config: PathBuf,
}

impl<'a> Kanidmd<'a> {
    /// With the configuration that the pod's server runs with.
    pub fn of_server(settings: &'a Settings) -> Self {
        Self { program: &settings.kanidmd, config: settings.paths.config() }
    }

    /// For the database in `data`, which no server has open. Its configuration goes into `scratch`.
    pub fn offline(program: &'a Path, domain: &str, data: &Path, scratch: &Path) -> Result<Self, String> {
        // Kanidm requires the TLS settings, although these commands never read the files.
        let settings = json!({
            "version": "2", "domain": domain, "origin": format!("https://{domain}"), "db_path": data.join("kanidm.db"),
            "tls_chain": "/dev/null", "tls_key": "/dev/null",
        });
        let config = scratch.join("offline.toml");
        let text = toml::to_string(&settings).map_err(|error| error.to_string())?;
        fs::write(&config, text).map_err(cannot("write", &config))?;
        Ok(Self { program, config })
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(self.program);
        for variable in MANAGED_VARIABLES {
            command.env_remove(variable);
        }
        command.env("KANIDM_CONFIG", &self.config).stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    /// A command other than the server itself, without the variables that the user set for the server.
    fn side_command(&self) -> Command {
        let mut command = self.command();
        for (name, _) in std::env::vars_os().filter(|(name, _)| is_server_only(&name.to_string_lossy())) {
            command.env_remove(name);
        }
        command
    }

    async fn run(&self, arguments: &[&str]) -> Result<Output, String> {
        let mut command = self.side_command();
        command.args(arguments).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = command.spawn().map_err(cannot("run", self.program))?;
        let pid = child.id();
        let why = tokio::select! {
            output = child.wait_with_output() => return output.map_err(cannot("run", self.program)),
            () = watchdog::stalled(pid) => "it had stopped making progress".to_owned(),
            why = watchdog::out_of_memory() => why,
        };
        Err(format!("`kanidmd {}` {WAS_STOPPED} {why}", arguments[..2].join(" ")))
    }

    /// Its version, such as `1.10.5`.
    pub async fn version(&self) -> io::Result<String> {
        let output = self.side_command().arg("version").output().await?;
        Ok(String::from_utf8_lossy(&output.stdout).split_whitespace().nth(1).unwrap_or("unknown").to_owned())
    }

    /// Makes a backup, and returns what `read` makes of it along with the file. This works beside a running server.
    pub async fn back_up<T: Send + 'static>(
        &self,
        read: fn(&[u8]) -> Result<T, String>,
    ) -> Result<(T, Vec<u8>), String> {
        let Output { stdout, stderr, .. } = self.run(&["scripting", "backup"]).await?;
        let backup = blocking(move || Ok((read(&stdout)?, stdout))).await;
        backup.map_err(|why| format!("Kanidm's backup is no good: {why}. {}", first_error(&stderr)))
    }

    /// Checks that this is the minor version that made a backup.
    pub async fn check_version(&self, backup: &Backup) -> Result<(), String> {
        let own = self.version().await.map_err(cannot("run", self.program))?;
        let made_by = &backup.contents.kanidm_version;
        if Minor::parse(&own) != Minor::parse(made_by) {
            return Err(format!(
                "Kanidm {made_by} made the backup, and {own} cannot restore that. Use a Kanidm that runs {made_by}"
            ));
        }
        Ok(())
    }

    /// Restores a backup, and proves the result by backing it up again. The caller must make sure that no server has
    /// the database open, because Kanidm does not check.
    ///
    /// `database verify` is no proof: it fails on every database that 1.11 created, and on a dangling reference.
    pub async fn restore(&self, backup: &Backup, file: &[u8]) -> Result<(), String> {
        self.check_version(backup).await?;
        let path = self.config.with_file_name(if is_gzip(file) { "backup.json.gz" } else { "backup.json" });
        fs::write(&path, file).map_err(cannot("write", &path))?;
        let logged = self.rebuild(&["database", "restore", &path.to_string_lossy()]).await?;
        let checked = self.back_up(Backup::read).await.and_then(|(read_back, _)| backup.check_read_back(&read_back));
        checked.map_err(|why| format!("The restored database is not whole: {why}. {logged}"))
    }

    /// Builds every index anew, after creating or migrating the database as a server would.
    pub async fn reindex(&self) -> Result<(), String> {
        self.rebuild(&["database", "reindex"]).await.map(drop)
    }

    /// Runs a command that ends by opening the database as a server does. If it succeeds, returns the first error that
    /// it logged on the way, or an empty text.
    async fn rebuild(&self, arguments: &[&str]) -> Result<String, String> {
        let Output { status, stdout, stderr } = self.run(arguments).await?;
        let log = [stdout, stderr].concat();
        if !status.success() || String::from_utf8_lossy(&log).contains(CANNOT_START) {
            return Err(format!("`kanidmd {}` failed ({status}). {}", arguments[..2].join(" "), first_error(&log)));
        }
        Ok(first_error(&log))
    }
}

/// Runs work on a large file in a thread of its own, so that whoever waits for it can be cancelled at once.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    spawn_blocking(work).await.map_err(|error| error.to_string())?
}

fn is_server_only(variable: &str) -> bool {
    SERVER_ONLY_PREFIXES.iter().any(|prefix| variable.starts_with(prefix)) && !DATABASE_VARIABLES.contains(&variable)
}

/// The first error in Kanidm's log.
fn first_error(log: &[u8]) -> String {
    let log = String::from_utf8_lossy(log);
    let line = log.lines().find(|line| line.contains("ERROR")).unwrap_or_default();
    format!("{:.300}", line.rsplit("[error]: ").next().unwrap_or(line))
}

/// For `map_err`: turns an I/O error into "cannot `what` `path`: cause".
pub fn cannot(what: &str, path: &Path) -> impl FnOnce(io::Error) -> String + use<> {
    let subject = format!("cannot {what} {}", path.display());
    move |error| format!("{subject}: {error}")
}
