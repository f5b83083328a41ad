//! The protocol between the controller and an agent, and its client.
//!
//! Pods outlive operator upgrades, so both sides must keep reading what older releases send.

use std::{collections::BTreeMap, io::Write, net::SocketAddr, time::Duration};

use jiff::Timestamp;
use kaniward_certs::{Certificate, Identity, tls};
use reqwest::Method;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize, Serializer};

use crate::{
    Error,
    disk::DiskUsage,
    http::{Endpoint, send},
    roster::Link,
};

/// The name in every agent's certificate. The CA is what tells one Kanidm's from another's.
pub const SERVER_NAME: &str = "kaniward-agent";
/// Where to GET a [`Report`].
pub const REPORT_PATH: &str = "/v1/report";
/// Where to POST an [`Order`].
pub const ORDER_PATH: &str = "/v1/orders";

/// Where to GET a new backup, with the domain UUID after a slash. With the query `keep=N`, the agent also stores it among
/// its newest N.
pub const EXPORT_PATH: &str = "/v1/export";
/// Where to POST the name of a file in the backup folder, to get that file.
pub const KEPT_PATH: &str = "/v1/kept-backup";
/// Where to PUT a file for the backup folder, or DELETE it, with a number after a slash. See [`upload_name`].
pub const UPLOAD_PATH: &str = "/v1/uploads";
/// Where to PUT the file for an [`Order::Restore`].
pub const STAGE_PATH: &str = "/v1/staged-backup";
/// Where to PUT the file for an [`Order::Seed`].
pub const SEED_PATH: &str = "/v1/staged-seed";

/// What this release's agents report as [`Report::revision`]. Those of revision 0 cannot restore on Kanidm 1.11, reload
/// a certificate whether or not that is safe, and do not know [`Order::CheckReferences`].
pub const REVISION: u32 = 3;
/// The first revision that knows [`Order::Seed`].
pub const SEEDS_SINCE: u32 = 2;
/// The first revision that takes a file for its backup folder, keeps an export there, and knows time zones.
pub const UPLOADS_SINCE: u32 = 3;

const REPORT_TIMEOUT: Duration = Duration::from_secs(5);
/// For an order whose work does not grow with the database. The others take as long as they need: the agent ends one
/// that stalls, and TCP's keep-alive ends the wait for an agent that has gone.
const QUICK_ORDER_TIMEOUT: Duration = Duration::from_mins(2);

/// The name of an uploaded file in the backup folder. No other backup can have it.
pub fn upload_name(id: u64) -> String {
    format!("upload-{id}.json.gz")
}

/// The number of the upload with this name, if it is one.
pub fn upload_id(name: &str) -> Option<u64> {
    name.strip_prefix("upload-")?.strip_suffix(".json.gz")?.parse().ok()
}

/// What an agent knows of its node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Report {
    /// The pod's name. Addresses are reused, so the caller must check it.
    pub pod: String,
    /// Why the node is not Ready, if it is not.
    pub unready: Option<String>,
    /// Whether there is a database file, whether or not the server can open it.
    pub has_database: bool,
    /// What is in the database, if the server is up.
    pub database: Option<Database>,
    /// The pin that has reached the pod.
    pub pin: Option<String>,
    /// A digest of the configuration that has reached the pod.
    pub mounted_config: Option<String>,
    /// A digest of the configuration that the server was started with.
    pub running_config: Option<String>,
    /// A digest of the roster that has reached the pod.
    pub mounted_roster: Option<String>,
    /// A digest of the heartbeat token that has reached the pod.
    pub mounted_heartbeats: Option<String>,
    /// A digest of the TLS files that have reached the pod, usable or not.
    pub mounted_tls: Option<String>,
    /// The certificates that the server may be presenting, as base64url DER.
    pub certificates: Vec<String>,
    /// The server's replication certificate, as base64url DER.
    pub replication_certificate: Option<String>,
    /// The server's version.
    pub version: Option<String>,
    /// Why the volume seems to be a copy. Such a node is kept from clients and peers.
    pub suspicion: Option<String>,
    /// When a node last served from this database, which dates a copy.
    pub last_served: Option<Timestamp>,
    /// The ticket of the last order that had one and was carried out on this volume.
    pub ticket: Option<String>,
    /// Each pod's heartbeat, as this node has it.
    pub beats: BTreeMap<String, i64>,
    /// Whether it exchanges changes with its peers, if it is a member that serves or could.
    pub in_sync: Option<bool>,
    /// How long it has been missing changes.
    pub lag_seconds: u64,
    /// How far it has come with handing its changes over, if it was told to leave.
    pub handover: Option<Handover>,
    /// It was Ready until an order restarted it, and is expected back or cannot start.
    pub resuming: bool,
    /// Why the last order failed, while it is too early for another.
    #[serde(rename = "setback")]
    pub last_failure: Option<String>,
    /// The server has ended, or could not be started.
    pub failing: bool,
    /// The epoch that has reached the pod.
    pub epoch: Option<String>,
    /// The epoch that its data is from.
    pub data_epoch: Option<String>,
    /// Its data is from before the last restore.
    pub superseded: bool,
    /// It is empty, stopped or isolated, so neither a client nor a peer can get data from it.
    pub quiet: bool,
    /// When it made its newest good scheduled backup.
    pub last_backup: Option<Timestamp>,
    /// Why its last scheduled backup failed, if it did.
    pub backup_failure: Option<String>,
    /// What the agent can do. See [`REVISION`].
    pub revision: u32,
    /// The server presents an old TLS certificate, and only a restart can safely give it the new one.
    pub stale_certificate: bool,
    /// The dangling references in the last backup of this database.
    pub references: Option<ReferenceCheck>,
    /// When it was last told to check its references, whether or not that worked.
    pub references_asked: Option<Timestamp>,
    /// How far it is with an order that may take minutes. It takes no other meanwhile.
    pub activity: Option<String>,
    /// The last order that interrupted the server failed, so any activity is a repetition.
    pub is_retrying: bool,
    /// Its last attempt to get a peer's database was an [`Order::Refresh`], and that failed.
    pub has_failed_refresh: bool,
    /// The room on its data volume.
    pub disk: Option<DiskUsage>,
}

/// Whether any entry refers to one that no longer exists.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReferenceCheck {
    /// When that was found out.
    pub at: Timestamp,
    /// Each such entry, and how to repair it.
    pub dangling: Vec<String>,
}

/// What has become of the changes on a node that is leaving.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Handover {
    /// Some may not have reached a node that stays.
    Pending,
    /// It takes no more, and a node that stays has them all.
    Done,
    /// That could not be confirmed in time.
    Abandoned,
}

/// What a node's database holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Database {
    /// The identity of its domain.
    pub domain_uuid: String,
    /// The DNS name of its domain.
    pub domain_name: String,
    /// Whether `idm_admin` has a password. Without one, nobody can have put anything there.
    pub holds_data: bool,
}

/// One of Kanidm's two built-in administrators.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Account {
    /// Manages the domain.
    Admin,
    /// Manages persons and groups.
    IdmAdmin,
}

impl Account {
    /// Both accounts.
    pub const ALL: [Self; 2] = [Self::Admin, Self::IdmAdmin];

    /// Its name in Kanidm.
    pub fn name(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::IdmAdmin => "idm_admin",
        }
    }
}

/// Something for an agent to do. It names the state that it expects, and is refused otherwise.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "order", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Order {
    /// Give an account a new password, and return it.
    RecoverAccount {
        /// The account.
        account: Account,
        /// The domain that the node must be in.
        domain_uuid: String,
    },
    /// Restart the server in place, unless it already runs this configuration.
    Restart {
        /// The digest of the configuration that must have reached the pod.
        config: String,
    },
    /// Replace the replication key and certificate, under the configuration that has reached the pod.
    RenewCertificate {
        /// The digest of that configuration.
        config: String,
        /// The certificate that the node must have.
        certificate: String,
    },
    /// Replace the database with a supplier's. The old one is copied first, and put back on failure.
    Refresh {
        /// What the node must hold.
        database: Database,
        /// The only peer to copy from.
        supplier: Link,
        /// The domain that must arrive. Without one, any that holds data will do.
        domain_uuid: Option<String>,
        /// Kept on the volume and reported, so that the order is known to have been carried out.
        ticket: Option<String>,
    },
    /// Replace the database with a peer's backup, which has been staged. The old one is kept as for a refresh.
    Seed {
        /// What the node must hold.
        database: Database,
        /// The backup.
        seed: Seed,
        /// As for a refresh.
        ticket: Option<String>,
    },
    /// Accept a volume that seems to be a copy as the real one.
    Trust {
        /// The domain that the node must be in.
        domain_uuid: String,
    },
    /// Stop the server, move its database aside on the volume, and start empty.
    SetAside {
        /// The domain that the node must be in. Without one, its server must be failing.
        domain_uuid: Option<String>,
        /// As for a refresh.
        ticket: Option<String>,
    },
    /// Write a backup into the backup folder.
    BackUp {
        /// The domain that the node must be in.
        domain_uuid: String,
        /// The name of the file.
        file: String,
    },
    /// Move the database aside, and put the staged backup in its place.
    Restore {
        /// The epoch that must have reached the pod. It also becomes the ticket.
        epoch: String,
        /// The SHA-256 that the file must have.
        checksum: String,
    },
    /// Run Kanidm's check for the next minor version. It changes nothing.
    CheckUpgrade,
    /// Bring [`Report::references`] up to date. It changes nothing.
    CheckReferences {
        /// The domain that the node must be in.
        domain_uuid: String,
    },
}

/// What a peer's backup must be, for a node to start from it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Seed {
    /// The domain that it must hold.
    pub domain_uuid: String,
    /// The epoch in which it was made, which must still be the current one.
    pub epoch: Option<String>,
    /// The SHA-256 that the file must have.
    pub checksum: String,
}

/// The result of an [`Order`].
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    /// The password that was asked for.
    #[serde(serialize_with = "expose_password")]
    pub password: Option<SecretString>,
    /// What stands in the way of an upgrade.
    pub objections: Vec<String>,
}

/// A secret cannot be serialized by accident. This is the one place where a password goes on the wire.
#[expect(clippy::ref_option, reason = "serde passes a reference to the field")]
fn expose_password<S: Serializer>(password: &Option<SecretString>, serializer: S) -> Result<S::Ok, S::Error> {
    password.as_ref().map(ExposeSecret::expose_secret).serialize(serializer)
}

/// The agent of one pod.
#[derive(Clone, Debug)]
pub struct Agent(Endpoint);

impl Agent {
    /// The agent at `address`, called as `operator`.
    pub fn new(address: SocketAddr, operator: &Identity, authorities: &[Certificate]) -> Result<Self, Error> {
        Endpoint::new(SERVER_NAME, address, tls::mutual_client(operator, authorities)?, None).map(Self)
    }

    /// Asks for the node's state.
    pub async fn report(&self) -> Result<Report, Error> {
        Ok(send(self.0.request(Method::GET, REPORT_PATH).timeout(REPORT_TIMEOUT)).await?.json().await?)
    }

    /// Gives an order, and waits until it is carried out.
    pub async fn order(&self, order: &Order) -> Result<Outcome, Error> {
        let mut request = self.0.request(Method::POST, ORDER_PATH).json(order);
        if matches!(order, Order::RecoverAccount { .. } | Order::CheckUpgrade) {
            request = request.timeout(QUICK_ORDER_TIMEOUT);
        }
        Ok(send(request).await?.json().await?)
    }

    /// A new backup of the domain `domain_uuid`.
    pub async fn export(&self, domain_uuid: &str) -> Result<Vec<u8>, Error> {
        transfer(self.0.request(Method::GET, &format!("{EXPORT_PATH}/{domain_uuid}"))).await
    }

    /// The same, written to `sink` as it arrives. The agent keeps it too, among its newest `keep`, unless that is 0.
    pub async fn export_to(&self, domain_uuid: &str, keep: usize, sink: &mut impl Write) -> Result<(), Error> {
        let mut response =
            send(self.0.request(Method::GET, &format!("{EXPORT_PATH}/{domain_uuid}?keep={keep}"))).await?;
        while let Some(piece) = response.chunk().await? {
            sink.write_all(&piece).map_err(|error| Error::Transport(format!("cannot store it: {error}")))?;
        }
        Ok(())
    }

    /// Puts a file into its backup folder, as [`upload_name`].
    pub async fn upload(&self, id: u64, file: Vec<u8>) -> Result<(), Error> {
        transfer(self.0.request(Method::PUT, &format!("{UPLOAD_PATH}/{id}")).body(file)).await.map(drop)
    }

    /// Removes that file again, if it is there.
    pub async fn delete_upload(&self, id: u64) -> Result<(), Error> {
        transfer(self.0.request(Method::DELETE, &format!("{UPLOAD_PATH}/{id}"))).await.map(drop)
    }

    /// A file in its backup folder.
    pub async fn kept_backup(&self, name: &str) -> Result<Vec<u8>, Error> {
        transfer(self.0.request(Method::POST, KEPT_PATH).json(name)).await
    }

    /// Uploads the file for an [`Order::Restore`]. The database is not touched yet.
    pub async fn stage(&self, file: Vec<u8>) -> Result<(), Error> {
        transfer(self.0.request(Method::PUT, STAGE_PATH).body(file)).await.map(drop)
    }

    /// The same for an [`Order::Seed`].
    pub async fn stage_seed(&self, file: Vec<u8>) -> Result<(), Error> {
        transfer(self.0.request(Method::PUT, SEED_PATH).body(file)).await.map(drop)
    }

    /// Gives an account in the domain `domain_uuid` a new password.
    pub async fn recover_account(&self, account: Account, domain_uuid: &str) -> Result<SecretString, Error> {
        let outcome = self.order(&Order::RecoverAccount { account, domain_uuid: domain_uuid.to_owned() }).await?;
        outcome.password.ok_or(Error::Unexpected("recoverAccount"))
    }
}

async fn transfer(request: reqwest::RequestBuilder) -> Result<Vec<u8>, Error> {
    Ok(send(request).await?.bytes().await?.into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_password_crosses_the_wire_as_plain_text_and_cannot_be_printed() {
        for wire in [json!({"password": "hunter2", "objections": []}), json!({"password": null, "objections": []})] {
            let outcome: Outcome = serde_json::from_value(wire.clone()).unwrap();
            assert_eq!(json!(outcome), wire);
            assert!(!format!("{:?}", outcome.password).contains("hunter2"));
        }
    }
}
