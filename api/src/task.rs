//! What the controller asks of the agent in a Job. The result is the container's termination message.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    backup::Contents,
    repository::{RepositorySpec, Retention},
};

/// Get a backup, prove that it restores, and put it somewhere.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    /// The name of the Kanidm.
    pub kanidm: String,
    /// The DNS name of the domain that the backup must have.
    pub domain: String,
    /// What else it must have. Whatever is empty is not compared.
    pub expected: Contents,
    /// Where it comes from.
    pub from: Origin,
    /// Where it goes.
    pub to: Destination,
}

/// What a task has found. Kubernetes keeps 4 KiB of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TaskResult {
    /// What is in the backup.
    #[serde(flatten)]
    pub contents: Contents,
    /// The file that [`Origin::LastExport`] has led to.
    pub file: Option<String>,
    /// What is wrong with the data, and the cure.
    pub warnings: Vec<String>,
    /// The backup in a repository that was written or read.
    pub stored: Option<StoredBackup>,
    /// The newer backups that were passed over, each with its damage.
    pub damaged: Vec<String>,
    /// Why nothing can be deleted from the repository.
    pub undeletable: Option<String>,
    /// Whether a drill had no key for the newest backup, and proved a new one instead.
    pub is_substitute: bool,
    /// The claim whose database a bootstrap has read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim: Option<String>,
}

/// A backup in a repository, as its manifest describes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StoredBackup {
    /// Its id.
    pub id: String,
    /// When it was made.
    pub created_at: Timestamp,
    /// Why it was made.
    pub reason: String,
    /// Whether the server was running.
    pub consistency: String,
}

/// Work on a repository that is not the move of one backup from an [`Origin`] to a [`Destination`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RepositoryTask {
    /// The repository.
    pub repository: RepositorySpec,
    /// What to do with it.
    pub work: Work,
}

/// What to do with a repository.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
#[allow(missing_docs)]
pub enum Work {
    /// Write, read and delete an object.
    Check,
    /// Read the backup whose manifest has this key.
    Verify(String),
    /// Store a new backup from the first of `servers` that is Ready, and prune.
    BackUp { writer: Writer, servers: Vec<String>, local_versions: usize, pruning: Pruning },
    /// Restore the writer's newest backup into scratch space.
    Drill { writer: Writer, servers: Vec<String> },
    /// Hand the newest good backup to a server. If there is none, the result has no `stored`.
    Bootstrap(Bootstrap),
    /// Until stopped, tell whoever asks through the bucket that this writer still runs.
    Answer(Writer),
}

/// What a Kanidm without data asks of its repository.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bootstrap {
    /// Which backups will do. A writer that it names is not asked whether it still runs.
    pub wanted: Wanted,
    /// The Kanidm's uid.
    pub own_uid: String,
    /// The code that the annotation `kaniop.rs/bootstrap-from` must have.
    pub consent_code: String,
    /// The host and port of the agent that gets the file.
    pub server: String,
    /// Whether to restore the file into scratch space first, because a server has failed to restore one.
    pub needs_trial: bool,
}

/// A Kanidm, as the source of backups.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Writer {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its uid, which names its folder in the bucket.
    pub uid: String,
    /// The DNS name of its domain.
    pub domain: String,
    /// The identity of its domain.
    pub domain_uuid: String,
    /// Why it makes them.
    pub reason: Reason,
}

/// Why a backup is made, which decides what may prune it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reason {
    /// Someone asked for it, so it is never pruned.
    #[default]
    Manual,
    /// The KanidmBackupSchedule with this name made it.
    Scheduled(String),
    /// A restore was about to replace the data.
    RestoreSafety,
}

/// What a schedule does once it has stored a backup.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pruning {
    /// Which backups stay.
    pub retention: Retention,
    /// The zone of their days.
    pub time_zone: Option<String>,
}

/// Which of a repository's backups will do. The newest of them is taken.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Wanted {
    /// The DNS name of its domain.
    pub domain: String,
    /// Its id.
    pub id: Option<String>,
    /// The identity of its domain.
    pub domain_uuid: Option<String>,
    /// Domains that were given up.
    pub retired: Vec<String>,
    /// The uid of the Kanidm that wrote it.
    pub writer_uid: Option<String>,
    /// A time that it is older than.
    pub before: Option<Timestamp>,
}

/// Where a backup comes from.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    /// A new one, from the agent at this host and port.
    Server(String),
    /// The file with this name, from the first of these agents that has it.
    Kept(String, Vec<String>),
    /// A new one, from the stopped database on the data volume.
    Clone,
    /// A new one, from a copy of the stopped database at this path on the archive volume.
    Database(String),
    /// This path on the archive volume.
    File(String),
    /// The newest file that a KanidmBackup of this name has written to the archive volume.
    LastExport(String),
    /// The newest backup in a repository that is wanted.
    Repository(Box<(RepositorySpec, Wanted)>),
}

/// Where a backup goes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Destination {
    /// This file on the archive volume, and perhaps LDIF to a second.
    File(String, Option<String>),
    /// The agent at this host and port, which keeps it for a restore.
    Server(String),
    /// A repository, as a backup of this Kanidm.
    Repository(Box<(RepositorySpec, Writer)>),
    /// A database on the data volume.
    Volume,
    /// Nowhere: it is only read.
    Nowhere,
}
