//! Heartbeats: numbers that each node writes into Kanidm, so that others can see replication work.
//!
//! Kanidm has no route for replication status. Each node has a group, whose description is the
//! node's clock in milliseconds. One more group, the probe, is for anyone to write.

use std::collections::BTreeMap;

use kaniward_certs::digest;
use kaniward_directory::Attribute;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize, Serializer};

use crate::{
    Error,
    kanidm::{Server, groups},
};

/// What stands for the probe where a pod's name is asked for. No pod has this name.
pub const PROBE: &str = "";

/// The groups of one cluster, and a token that can do nothing but read and write them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Heartbeats {
    /// What the names of the groups start with.
    pub prefix: String,
    /// A compact API token, which a node accepts only once it has been replicated there.
    #[serde(serialize_with = "expose_token")]
    pub token: SecretString,
}

/// The token is serialized only into the Secret that the agents mount.
fn expose_token<S: Serializer>(token: &SecretString, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(token.expose_secret())
}

/// The heartbeats as one node has them.
pub struct Reading {
    /// The node's version of Kanidm.
    pub version: Option<String>,
    /// Each group by name, with 0 if it was never written.
    pub groups: BTreeMap<String, i64>,
}

impl Heartbeats {
    /// The name of a pod's group. The pod's own may be too long for Kanidm.
    pub fn group(&self, pod: &str) -> String {
        format!("{}-{:.12}", self.prefix, digest([pod]))
    }

    /// Reads every group. Nothing if the node does not know the token.
    pub async fn read(&self, server: &Server) -> Result<Option<Reading>, Error> {
        let search = groups::search_with_version(&self.prefix);
        let Some((entries, version)) = server.query(&self.token, search).await? else {
            return Ok(None);
        };
        let groups = entries.iter().filter_map(|entry| {
            let beat = entry.first(Attribute::Description).and_then(|text| text.parse().ok());
            Some((entry.first(Attribute::Name)?.to_owned(), beat.unwrap_or(0)))
        });
        Ok(Some(Reading { version, groups: groups.collect() }))
    }

    /// Writes the group of `pod` on one node.
    pub async fn write(&self, server: &Server, pod: &str, beat: i64) -> Result<(), Error> {
        server.execute(&self.token, groups::set_description(&self.group(pod), &beat.to_string())).await
    }
}
