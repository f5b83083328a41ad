//! The keys in a bucket. They are a stored format, and those of backups are Kaniop's.
//!
//! ```text
//! <prefix>/v1/checks/<id>                    written, read and deleted by a check
//! <prefix>/v1/tenants/<namespace>/clusters/<Kanidm uid>/
//!     backups/<id>/payload/<file>            written first
//!     backups/<id>/manifest.json             written last, which makes it a backup
//!     holds/<id>                             a restore is using that backup
//!     question, answer                       whether that Kanidm still runs
//! ```

use jiff::Timestamp;

pub const MANIFEST: &str = "manifest.json";
/// What the names of our payloads start with, which tells what is left of our own cut upload from anything else.
const OWN_PAYLOAD: &str = "kaniward-";

fn root(prefix: &str) -> String {
    if prefix.is_empty() { "v1".to_owned() } else { format!("{prefix}/v1") }
}

pub fn check(prefix: &str, id: &str) -> String {
    format!("{}/checks/{id}", root(prefix))
}

pub fn tenants(prefix: &str) -> String {
    format!("{}/tenants", root(prefix))
}

/// The folder of one Kanidm.
pub fn cluster(prefix: &str, namespace: &str, uid: &str) -> String {
    format!("{}/{namespace}/clusters/{uid}", tenants(prefix))
}

pub fn payload_name(time: Timestamp) -> String {
    format!("{OWN_PAYLOAD}{}.json.gz", time.strftime("%Y%m%dT%H%M%SZ"))
}

/// The folder of one backup.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Folder {
    /// The folder of its Kanidm.
    pub cluster: String,
    pub id: String,
}

/// What an object is.
#[derive(Debug, PartialEq, Eq)]
pub enum Key {
    Manifest(Folder),
    Payload { folder: Folder, is_ours: bool },
    Hold(Folder),
    Other,
}

impl Folder {
    pub fn manifest(&self) -> String {
        format!("{}/backups/{}/{MANIFEST}", self.cluster, self.id)
    }

    /// Only the last part of `name` counts, so that a bucket can be copied to another prefix.
    pub fn payload(&self, name: &str) -> String {
        format!("{}/backups/{}/payload/{}", self.cluster, self.id, name.rsplit('/').next().unwrap_or_default())
    }

    pub fn hold(&self) -> String {
        format!("{}/holds/{}", self.cluster, self.id)
    }
}

impl Key {
    pub fn parse(prefix: &str, key: &str) -> Self {
        let inside = key.strip_prefix(&format!("{}/", tenants(prefix))).unwrap_or_default();
        let [namespace, "clusters", uid, kind, id, ref rest @ ..] = inside.split('/').collect::<Vec<_>>()[..] else {
            return Self::Other;
        };
        let folder = Folder { cluster: cluster(prefix, namespace, uid), id: id.to_owned() };
        match (kind, rest) {
            ("backups", [MANIFEST]) => Self::Manifest(folder),
            ("backups", ["payload", name]) => Self::Payload { folder, is_ours: name.starts_with(OWN_PAYLOAD) },
            ("holds", []) => Self::Hold(folder),
            _ => Self::Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_read_back_under_any_prefix() {
        for prefix in ["", "a/backups/v1/tenants"] {
            let folder = Folder { cluster: cluster(prefix, "backups", "uid"), id: "id".to_owned() };
            let payload = |is_ours| Key::Payload { folder: folder.clone(), is_ours };
            for (key, expected) in [
                (folder.manifest(), Key::Manifest(folder.clone())),
                (folder.hold(), Key::Hold(folder.clone())),
                (folder.payload(&payload_name(Timestamp::UNIX_EPOCH)), payload(true)),
                (folder.payload("elsewhere/backup-1.json.gz"), payload(false)),
                (format!("{}/more", folder.manifest()), Key::Other),
                (format!("other/{}", folder.manifest()), Key::Other),
            ] {
                assert_eq!(Key::parse(prefix, &key), expected, "{key}");
            }
        }
        assert_eq!(cluster("", "identity", "uid"), "v1/tenants/identity/clusters/uid");
    }
}
