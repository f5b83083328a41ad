//! Commands and flags.

mod review;
mod run;

use std::{path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand, ValueEnum};
use jiff::{SignedDuration, Timestamp};
use kaniward_archive::Field;
use kaniward_process::LogOptions;

pub use review::*;
pub use run::RunOptions;

/// Admission webhook and controllers for the Kanidm identity server.
#[derive(Parser)]
#[command(name = "kaniward", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub cluster: ClusterOptions,
    #[command(flatten)]
    pub logging: LogOptions,
}

/// As in kubectl.
#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterOptions {
    /// The namespace [default: that of the kubeconfig or pod]
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,
    /// The kubeconfig's context
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// The kubeconfig file [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Output {
    Text,
    Json,
    Yaml,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum CheckOutput {
    Text,
    Json,
    Sarif,
}

#[derive(Subcommand)]
pub enum Command {
    /// Judge manifests by the schema and the webhook's rules, with no cluster
    ///
    /// Exits with 0 if nothing would be denied, 1 if something would, and 2 if it could not check.
    Check(CheckOptions),
    /// Show who gains and loses access through a change of manifests, and what happens to entries and servers
    ///
    /// Exits with 0, or 1 on an error. See --detailed-exitcode and --fail-on for 2 and 3.
    Plan(PlanOptions),
    /// Ask the live directory who has access to what
    Audit(AuditOptions),
    /// Print the live directory as manifests, without credentials
    Export(ExportOptions),
    /// Make the entries that resources have found their own, so that deleting a resource deletes its entry
    Adopt(AdoptOptions),
    /// Show how a Kanidm is doing, and what to do about anything that is wrong
    Status(StatusOptions),
    /// Print an admin password
    Password(PasswordOptions),
    /// Print a new link with which a person sets their credentials
    ResetLink(ResetLinkOptions),
    /// Let a person log in again at once, after too many failed attempts
    Unlock(UnlockOptions),
    /// Back a Kanidm up, and wait until the backup has passed a trial restore
    Backup(BackupOptions),
    /// List the backups in a repository, or download one. With --filename it needs no cluster
    Backups(BackupsOptions),
    /// Take a Kanidm back to a backup, after showing what that loses
    Restore(RestoreOptions),
    /// Serve admission, and run the controllers while this replica leads
    ///
    /// Its Service, CA Secret and Lease are in --namespace, or else in $POD_NAMESPACE.
    Run(Box<RunOptions>),
    /// Print the CustomResourceDefinitions as YAML
    Crds,
    /// Move persons from Kaniop's misspelled CRD to the corrected one
    ///
    /// Its progress and backups are kept in --namespace, which should be Kaniward's.
    Migrate(MigrateOptions),
    /// Turn LDIF or CSV into manifests of persons and groups, and list what is left out
    Import(ImportOptions),
    /// Print a script that completes commands and flags in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// The supervisor inside each Kanidm pod
    #[command(subcommand)]
    Agent(AgentCommand),
}

#[derive(Args)]
pub struct CheckOptions {
    /// Files, folders, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Look in the cluster for what the input does not show, and judge changes to what is stored there
    #[arg(long)]
    pub live: bool,
    #[command(flatten)]
    pub variables: VariableOptions,
    /// The format
    #[arg(short, long, default_value = "text")]
    pub output: CheckOutput,
}

#[derive(Args)]
pub struct StatusOptions {
    /// The Kanidm [default: all in the namespace]
    pub name: Option<String>,
    /// Show those of every namespace
    #[arg(short = 'A', long, conflicts_with = "name")]
    pub all_namespaces: bool,
    /// The format
    #[arg(short, long, default_value = "text")]
    pub output: Output,
}

#[derive(Args)]
pub struct PasswordOptions {
    /// The Kanidm
    pub name: String,
    /// idm_admin manages persons and groups, and admin the server itself
    #[arg(long, default_value = "idm_admin", value_parser = ["idm_admin", "admin"])]
    pub account: String,
    /// The format
    #[arg(short, long, default_value = "text")]
    pub output: Output,
}

#[derive(Args)]
pub struct ResetLinkOptions {
    /// The KanidmPersonAccount
    pub person: String,
    /// How long to wait
    #[arg(long, default_value = "30s", value_parser = duration(1))]
    pub timeout: Duration,
    /// The format
    #[arg(short, long, default_value = "text")]
    pub output: Output,
}

#[derive(Args)]
pub struct UnlockOptions {
    /// The KanidmPersonAccount
    pub person: String,
    /// How long to wait
    #[arg(long, default_value = "30s", value_parser = duration(1))]
    pub timeout: Duration,
}

#[derive(Args)]
pub struct BackupOptions {
    /// The Kanidm
    #[arg(value_name = "NAME")]
    pub kanidm: String,
    /// The name of the KanidmBackup [default: the Kanidm's, and the time]
    #[arg(long)]
    pub name: Option<String>,
    /// The KanidmBackupRepository to write to, in place of a claim
    #[arg(long, conflicts_with_all = ["claim", "ldif"])]
    pub repository: Option<String>,
    /// Write it to this new file instead, unencrypted. It is read to its end, but gets no trial restore
    #[arg(long, value_name = "FILE", conflicts_with_all = ["name", "repository", "claim", "snapshot_class", "ldif"])]
    pub download: Option<PathBuf>,
    /// An existing claim to write to [default: a new one]
    #[arg(long)]
    pub claim: Option<String>,
    /// Export from a clone made with this snapshot class, rather than from a running server
    #[arg(long)]
    pub snapshot_class: Option<String>,
    /// Also write persons, groups and service accounts as LDIF
    #[arg(long)]
    pub ldif: bool,
    /// How long to wait
    #[arg(long, default_value = "30m", value_parser = duration(1))]
    pub timeout: Duration,
    /// The format
    #[arg(short, long, default_value = "text")]
    pub output: Output,
}

#[derive(Args)]
pub struct BackupsOptions {
    /// The KanidmBackupRepository [default: the only one]
    pub repository: Option<String>,
    /// Take it from these manifests, and its Secrets too or else variables such as AWS_ACCESS_KEY_ID
    #[arg(short, long, value_name = "PATH")]
    pub filename: Vec<PathBuf>,
    /// A file with a master key or with age identities
    #[arg(long, value_name = "FILE")]
    pub key: Vec<PathBuf>,
    /// The URL at which this machine reaches an S3 store, if that is not the repository's
    #[arg(long, value_name = "URL")]
    pub endpoint: Option<String>,
    /// Only the backup whose id starts with this
    #[arg(long)]
    pub id: Option<String>,
    /// Download and decrypt each one, and compare it with its manifest
    #[arg(long)]
    pub verify: bool,
    /// Write the newest one, or that with --id, to this new file, decrypted
    #[arg(long, value_name = "FILE", conflicts_with = "verify")]
    pub download: Option<PathBuf>,
    /// The format
    #[arg(short, long, default_value = "text")]
    pub output: Output,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("source").required(true))]
pub struct RestoreOptions {
    /// The Kanidm
    #[arg(value_name = "NAME")]
    pub kanidm: String,
    /// The backup with this id
    #[arg(long, group = "source")]
    pub id: Option<String>,
    /// The newest backup from before this time, such as 2026-03-14T09:00:00Z, 2h ago, or now
    #[arg(long, group = "source", value_name = "TIME", value_parser = past_time)]
    pub before: Option<Timestamp>,
    /// A backup file on this machine
    #[arg(long, group = "source")]
    pub file: Option<PathBuf>,
    /// The KanidmBackupRepository, which also gets the current data [default: the only one]
    #[arg(long, conflicts_with = "file")]
    pub repository: Option<String>,
    /// Do not ask
    #[arg(short, long)]
    pub yes: bool,
    /// How long to wait
    #[arg(long, default_value = "3h", value_parser = duration(1))]
    pub timeout: Duration,
}

#[derive(Args)]
pub struct MigrateOptions {
    #[command(subcommand)]
    pub command: Option<MigrateCommand>,
    /// Kaniop's Deployment, which is scaled to zero. It may be absent
    #[arg(long, global = true, default_value = "kaniop")]
    pub operator_deployment: String,
    /// Its namespace [default: --namespace]
    #[arg(long, global = true)]
    pub operator_namespace: Option<String>,
    /// The name that Kaniward's Deployment is about to get, which must not be Kaniop's
    #[arg(long, global = true)]
    pub own_deployment: Option<String>,
    /// How long to wait for any one thing
    #[arg(long, global = true, default_value_t = 300)]
    pub timeout_seconds: u64,
    /// Say what would block a move from any Kaniop and what it would change, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Subcommand)]
pub enum MigrateCommand {
    /// Wait until Kaniward has adopted every person, and then delete the backups
    Verify,
    /// Show how far the migration has come
    Status,
    /// Undo it, if the legacy CRD has not been deleted yet
    Abandon,
}

#[derive(Subcommand)]
pub enum AgentCommand {
    /// Copy this program into a directory
    Install {
        /// A volume that the Kanidm container also mounts
        directory: PathBuf,
    },
    /// Run and supervise kanidmd
    Run(kaniward_agent::Options),
    /// Get a backup, prove that it restores, and put it somewhere
    Task {
        /// What to do, as the controller writes it
        json: String,
    },
    /// Check, fill or search a repository
    Repository {
        /// What to do, as the controller writes it
        json: String,
        /// How long to wait first
        #[arg(long, default_value_t = 0)]
        delay_seconds: u32,
        /// Up to how much longer, at random
        #[arg(long, default_value_t = 0)]
        jitter_seconds: u32,
    },
}

#[derive(Args)]
pub struct ImportOptions {
    /// The file, of at most 128 MiB, or - for standard input
    pub file: PathBuf,
    /// The Kanidm that the manifests refer to
    #[arg(long, default_value = "idm")]
    pub kanidm: String,
    /// The header of the CSV column that has a field, such as username=Login. With no header, the field is not read
    #[arg(long = "column", value_name = "FIELD=HEADER", value_parser = column)]
    pub columns: Vec<(Field, String)>,
}

/// Reads a duration such as `90s` or `12h`, of at least `minimum` seconds.
fn duration(minimum: i64) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    move |text| match text.parse::<SignedDuration>() {
        Ok(duration) if duration >= SignedDuration::from_secs(minimum) => Ok(duration.unsigned_abs()),
        Ok(_) => Err(format!("it must be at least {minimum}s")),
        Err(_) => Err("use hours, minutes or seconds, such as 12h or 90s".to_owned()),
    }
}

fn column(text: &str) -> Result<(Field, String), String> {
    let (field, header) = text.split_once('=').ok_or("write it as FIELD=HEADER, such as username=Login")?;
    Ok((field.parse()?, header.to_owned()))
}

/// A time without an offset is refused, since a backup's clock and the user's may be hours apart.
fn past_time(text: &str) -> Result<Timestamp, &'static str> {
    let now = Timestamp::now();
    let ago = || now.checked_add(text.parse::<SignedDuration>().ok().filter(SignedDuration::is_negative)?).ok();
    let time = if text == "now" { Some(now) } else { text.parse().ok().or_else(ago) };
    time.ok_or("give a time with its offset, such as 2026-03-14T09:00:00Z, an age such as \"36h ago\", or now")
}
