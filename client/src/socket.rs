//! Kanidm's admin socket: one JSON value each way, with no framing.

use std::{io, path::PathBuf, time::Duration};

use kaniward_certs::Certificate;
use secrecy::SecretString;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
    time::timeout,
};

use crate::Error;

/// Kanidm never replies to a request that it does not know, so there must be a timeout. It is longer than the 15 s
/// after which Kanidm's slowest request gives up.
const TIMEOUT: Duration = Duration::from_secs(20);
const RENEWAL_TIME: Duration = Duration::from_secs(2);

/// The domain that a database belongs to.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Domain {
    /// Its DNS name.
    pub name: String,
    /// Its identity, made when the database was.
    pub uuid: String,
}

#[derive(Deserialize)]
struct UpgradeReport {
    report_items: Vec<UpgradeItem>,
}

#[derive(Deserialize)]
struct UpgradeItem {
    status: String,
    affected_entries: Vec<String>,
}

/// The admin socket of a running server. Access to it is full control of the domain.
#[derive(Clone, Debug)]
pub struct AdminSocket(pub PathBuf);

impl AdminSocket {
    /// The domain in the database.
    pub async fn domain(&self) -> Result<Domain, Error> {
        self.request_field("DomainShow", None, "domain_info").await
    }

    /// Gives an account a new password of Kanidm's choosing, and ends its sessions.
    pub async fn recover_account(&self, name: &str) -> Result<SecretString, Error> {
        self.request_field("RecoverAccount", Some(json!({"name": name})), "password").await
    }

    /// The server's replication certificate. It answers about a second after the start.
    pub async fn replication_certificate(&self) -> Result<Certificate, Error> {
        let text: String = self.request_field("ShowReplicationCertificate", None, "cert").await?;
        Ok(Certificate::from_text(text.as_bytes())?)
    }

    /// Replaces the replication key. The key is stored at once, but the reply may come a minute
    /// later or be a false error, so the caller must restart the server and read the certificate.
    pub async fn renew_replication_certificate(&self) {
        timeout(RENEWAL_TIME, self.exchange("RenewReplicationCertificate", None)).await.ok();
    }

    /// Replaces the database with that of any configured supplier. An error may only mean that Kanidm has stopped
    /// waiting, after 15 s, while the refresh goes on.
    pub async fn refresh(&self) -> Result<(), Error> {
        self.exchange("RefreshReplicationConsumer", None).await.map(drop)
    }

    /// What stands in the way of the next minor version.
    pub async fn upgrade_objections(&self) -> Result<Vec<String>, Error> {
        let report: UpgradeReport = self.request_field("DomainUpgradeCheck", None, "report").await?;
        let failed = report.report_items.into_iter().filter(|item| !item.status.starts_with("Pass"));
        Ok(failed.map(|item| format!("{} ({})", item.status, item.affected_entries.join(", "))).collect())
    }

    /// Makes the server read its TLS files again. It answers before it has.
    pub async fn reload(&self) -> Result<(), Error> {
        self.exchange("Reload", None).await.map(drop)
    }

    /// Sends a request whose reply is an object of the same name, and takes one field from it.
    async fn request_field<T: DeserializeOwned>(
        &self,
        name: &'static str,
        arguments: Option<Value>,
        field: &str,
    ) -> Result<T, Error> {
        let reply = self.exchange(name, arguments).await?;
        T::deserialize(&reply[name][field]).map_err(|_| Error::Unexpected(name))
    }

    async fn exchange(&self, name: &'static str, arguments: Option<Value>) -> Result<Value, Error> {
        let request = arguments.map_or_else(|| json!(name), |arguments| json!({name: arguments}));
        let reply = timeout(TIMEOUT, self.round_trip(&request)).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        match reply {
            Ok(reply) if reply == "Error" => Err(Error::Refused(name)),
            Ok(reply) => Ok(reply),
            Err(error) => Err(Error::Transport(format!("admin socket: {error}"))),
        }
    }

    async fn round_trip(&self, request: &Value) -> io::Result<Value> {
        let mut stream = UnixStream::connect(&self.0).await?;
        stream.write_all(request.to_string().as_bytes()).await?;
        let mut reply = Vec::new();
        loop {
            if stream.read_buf(&mut reply).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            match serde_json::from_slice(&reply) {
                Err(error) if error.is_eof() => {}
                parsed => return Ok(parsed?),
            }
        }
    }
}
