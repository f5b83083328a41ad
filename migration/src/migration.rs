//! The settings of one run. The other modules each add its steps of one kind.

use std::time::Duration;

use kube::Client;

/// One run.
pub struct Migration {
    /// The cluster.
    pub client: Client,
    /// Where the marker and the backups are kept.
    pub namespace: String,
    /// The namespace of Kaniop's Deployment.
    pub operator_namespace: String,
    /// Its name. It may be absent.
    pub operator_deployment: String,
    /// How long to wait for any one thing.
    pub timeout: Duration,
}
