//! What the controller asks of the agent in a Job. The result is the container's termination message.

use serde::{Deserialize, Serialize};

use crate::backup::Contents;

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
    /// This path on the archive volume.
    File(String),
    /// The newest file that a KanidmBackup of this name has written to the archive volume.
    LastExport(String),
}

/// Where a backup goes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Destination {
    /// This file on the archive volume, and perhaps LDIF to a second.
    File(String, Option<String>),
    /// The agent at this host and port, which keeps it for a restore.
    Server(String),
    /// A database on the data volume.
    Volume,
    /// Nowhere: it is only read.
    Nowhere,
}
