//! The inside of a Kanidm pod: what the controller builds and the agent expects.

use std::path::{Path, PathBuf};

/// The container that runs the agent and the server.
pub const SERVER_CONTAINER: &str = "kanidm";
/// The init container that copies the agent into the pod.
pub const AGENT_CONTAINER: &str = "kaniward-agent";
/// Kaniop's init container. It does not exist here, so an override of it is dropped.
pub const KANIOP_INIT_CONTAINER: &str = "kanidm-generate-replication-config";
/// Kaniop's sidecar, which uploads backups. Jobs do that here.
pub const KANIOP_SIDECAR: &str = "data-mover-transport";

/// Whether an init container is one that only Kaniop's pods have.
pub fn is_kaniops_init_container(name: &str) -> bool {
    [KANIOP_INIT_CONTAINER, KANIOP_SIDECAR].contains(&name)
}

/// Kanidm's HTTPS port.
pub const HTTPS_PORT: u16 = 8443;
/// Kanidm's LDAPS port.
pub const LDAP_PORT: u16 = 3636;
/// Kanidm's replication port.
pub const REPLICATION_PORT: u16 = 8444;
/// The agent's port for orders, behind mutual TLS.
pub const AGENT_PORT: u16 = 8445;
/// The agent's port for the kubelet's probes.
pub const PROBE_PORT: u16 = 8446;
/// The name of the replication port.
pub const REPLICATION_PORT_NAME: &str = "replication";

/// The volume with the database.
pub const DATA_VOLUME: &str = "kanidm-data";
/// The volume with the user's TLS Secret.
pub const TLS_VOLUME: &str = "kanidm-certs";
/// The volume with what the server is running with, and its admin socket.
pub const RUN_VOLUME: &str = "kanidm-config";
/// The inbox: the volume with the files that the controller hands to the agent.
pub const INBOX_VOLUME: &str = "kaniward-inbox";
/// The volume with the agent's binary.
pub const BIN_VOLUME: &str = "kaniward-bin";

/// Where [`DATA_VOLUME`] is mounted.
pub const DATA_DIR: &str = "/data";
const TLS_DIR: &str = "/etc/kanidm/tls";
const RUN_DIR: &str = "/run/kanidm";
/// Where [`INBOX_VOLUME`] is mounted.
pub const INBOX_DIR: &str = "/kaniward/inbox";
/// Where [`BIN_VOLUME`] is mounted.
pub const BIN_DIR: &str = "/kaniward/bin";

/// In a Job: the claim with backup files.
pub const ARCHIVE_DIR: &str = "/kaniward/archive";
/// In a Job: room for a trial restore.
pub const SCRATCH_DIR: &str = "/kaniward/scratch";

/// In a Job: the Secrets, the CA and the tokens of a repository.
pub const REPOSITORY_DIR: &str = "/kaniward/repository";

/// Each of our volumes, and where the server container mounts it.
pub const MOUNTS: [(&str, &str); 5] = [
    (DATA_VOLUME, DATA_DIR),
    (TLS_VOLUME, TLS_DIR),
    (RUN_VOLUME, RUN_DIR),
    (INBOX_VOLUME, INBOX_DIR),
    (BIN_VOLUME, BIN_DIR),
];

/// In the inbox: the pinned domain UUID.
pub const PIN_FILE: &str = "domain-uuid";
/// In the inbox: the servers and their peers.
pub const ROSTER_FILE: &str = "roster.json";
/// In the inbox: the names and the token for heartbeats.
pub const HEARTBEAT_FILE: &str = "heartbeat.json";
/// In the inbox: the CA of the operator's client certificate.
pub const AGENT_CA_FILE: &str = "ca.crt";
/// In the inbox: the agent's certificate and key.
pub const AGENT_IDENTITY_FILE: &str = "agent.pem";

/// In the inbox of a Job, and never of a server: the certificate and key that agents obey.
pub const OPERATOR_IDENTITY_FILE: &str = "operator.pem";

/// In [`Paths::repository_ca`]: the certificates.
pub const CA_BUNDLE_FILE: &str = "ca.pem";

/// Whether a name stays inside its folder.
pub fn is_file_name(name: &str) -> bool {
    !["", ".", ".."].contains(&name) && !name.contains(|c: char| c == '/' || c == '\\' || c.is_control())
}

/// In the inbox: the configuration of one pod, without its peers.
pub fn config_file(pod: &str) -> String {
    format!("{pod}.toml")
}

/// Variables that would override `server.toml` with something the controller does not know of.
pub const MANAGED_VARIABLES: [&str; 14] = [
    "KANIDM_CONFIG",
    "KANIDM_DOMAIN",
    "KANIDM_ORIGIN",
    "KANIDM_DB_PATH",
    "KANIDM_TLS_CHAIN",
    "KANIDM_TLS_KEY",
    "KANIDM_BINDADDRESS",
    "KANIDM_LDAPBINDADDRESS",
    "KANIDM_ROLE",
    "KANIDM_LOG_LEVEL",
    "KANIDM_ADMIN_BIND_PATH",
    "KANIDM_SERVER_ADMIN_BIND_PATH",
    "KANIDM_REPLICATION_ORIGIN",
    "KANIDM_REPLICATION_BINDADDRESS",
];

/// The files of a pod, below a root that is `/` except in tests.
#[derive(Clone, Debug)]
pub struct Paths {
    /// The data volume.
    pub data: PathBuf,
    /// The user's TLS Secret.
    pub tls: PathBuf,
    /// What the server is running with.
    pub run: PathBuf,
    /// What the controller hands to the agent.
    pub inbox: PathBuf,
    /// In a Job: the claim with backup files.
    pub archive: PathBuf,
    /// In a Job: room for a trial restore.
    pub scratch: PathBuf,
    /// In a Job: the Secrets, the CA and the tokens of a repository.
    pub repository: PathBuf,
}

impl Paths {
    /// The layout below `root`.
    pub fn under(root: impl AsRef<Path>) -> Self {
        let dir = |path: &str| root.as_ref().join(path.trim_start_matches('/'));
        Self {
            data: dir(DATA_DIR),
            tls: dir(TLS_DIR),
            run: dir(RUN_DIR),
            inbox: dir(INBOX_DIR),
            archive: dir(ARCHIVE_DIR),
            scratch: dir(SCRATCH_DIR),
            repository: dir(REPOSITORY_DIR),
        }
    }

    /// Kanidm's database.
    pub fn database(&self) -> PathBuf {
        self.data.join("kanidm.db")
    }

    /// The folder with its backups.
    pub fn backups(&self) -> PathBuf {
        self.data.join("backups")
    }

    /// The folder with the values of one of a repository's Secrets.
    pub fn repository_secret(&self, name: &str) -> PathBuf {
        self.repository.join("secrets").join(name)
    }

    /// The folder whose one file, [`CA_BUNDLE_FILE`], has a repository's own CAs.
    pub fn repository_ca(&self) -> PathBuf {
        self.repository.join("ca")
    }

    /// The folder with a ServiceAccount token for each role that asks for one, under the role's name.
    pub fn repository_tokens(&self) -> PathBuf {
        self.repository.join("tokens")
    }

    /// The configuration that the server was started with.
    pub fn config(&self) -> PathBuf {
        self.run.join("server.toml")
    }

    /// Kanidm's admin socket.
    pub fn socket(&self) -> PathBuf {
        self.run.join("admin.sock")
    }

    /// The last good certificate chain.
    pub fn served_chain(&self) -> PathBuf {
        self.run.join("tls.crt")
    }

    /// The key of [`Self::served_chain`].
    pub fn served_key(&self) -> PathBuf {
        self.run.join("tls.key")
    }
}
