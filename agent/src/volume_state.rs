//! The agent's record on the data volume, which shows whether the database is a copy.
//!
//! A clone or an older copy of a node looks healthy to Kanidm, and then silently diverges from its peers. The record is
//! copied along with the database, and says where that was last seen. If it is now somewhere else, it is a copy.

use std::{fs, io};

use jiff::Timestamp;
use kaniward_api::layout::Paths;
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::{disk, volume};

const FILE: &str = "volume.json";

/// Where a database is. A field that is unknown on either side is not compared.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Location {
    pod: Option<String>,
    claim: Option<String>,
    /// When its file was created. A copy made file by file has another time.
    created: Option<Timestamp>,
}

impl Location {
    pub fn observe(paths: &Paths, pod: &str, claim: Option<String>) -> Self {
        let created = fs::metadata(paths.database()).and_then(|file| file.created()).ok();
        Self { pod: Some(pod.to_owned()), claim, created: created.and_then(|time| time.try_into().ok()) }
    }

    /// Says why the database must be a copy, if it was recorded at `self` and is found `there`.
    fn differs_from(&self, there: &Self) -> Option<String> {
        fn differ<T: PartialEq>(was: Option<&T>, is: Option<&T>) -> bool {
            was.zip(is).is_some_and(|(was, is)| was != is)
        }
        match &self.pod {
            Some(pod) if self.pod != there.pod => Some(format!("its volume is a clone of that of {pod}")),
            _ if differ(self.claim.as_ref(), there.claim.as_ref()) => {
                Some("its volume came from another claim".to_owned())
            }
            _ => differ(self.created.as_ref(), there.created.as_ref()).then(|| "its database is a copy".to_owned()),
        }
    }
}

/// What is stored. Unknown fields are ignored and absent ones default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    #[serde(rename = "place")]
    pub location: Location,
    /// The database was last seen to hold no data.
    pub empty: bool,
    /// When the node was last Ready with this database.
    pub last_served: Option<Timestamp>,
    /// The database is a peer's backup, and the node has not been Ready with it yet.
    pub is_behind: bool,
    /// Why the database seems to be a copy, if it does.
    pub suspicion: Option<String>,
    /// The ticket of the last order that had one.
    pub ticket: Option<String>,
    /// The restore that its data descends from.
    pub epoch: String,
}

/// The record, and the means to keep its file up to date.
pub struct VolumeState {
    paths: Paths,
    pub record: Record,
    /// `last_served` as it was loaded. A copy may serve for a while before it is detected, and then gets this time
    /// back, so that it does not look newer than it is.
    served_when_loaded: Option<Timestamp>,
}

impl VolumeState {
    pub fn load(paths: &Paths) -> Self {
        let stored = fs::read(disk::agent_folder(paths).join(FILE)).ok();
        let record: Record = stored.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        Self { paths: paths.clone(), served_when_loaded: record.last_served, record }
    }

    /// Compares the record with where the database is now. A node without peers may be a copy, since it has nothing to
    /// diverge from.
    pub fn verify(&mut self, here: Location, has_peers: bool) {
        let difference = self.record.location.differs_from(&here).filter(|_| has_peers && !self.record.empty);
        match difference {
            _ if matches!(self.paths.database().try_exists(), Ok(false)) => {
                self.reset(Record { empty: true, ..Record::default() }, None);
            }
            Some(reason) => self.suspect(reason),
            None => self.change(|record| {
                record.location = Location { claim: here.claim.or(record.location.claim.take()), ..here };
            }),
        }
    }

    pub fn suspect(&mut self, reason: String) {
        let last_served = self.served_when_loaded;
        if self.record.suspicion.is_none() {
            warn!(reason, "this node may have diverged from its peers");
            self.change(|record| {
                record.suspicion = Some(reason);
                record.last_served = last_served;
            });
        }
    }

    /// Accepts the database as the real one, wherever it is.
    pub fn trust(&mut self) {
        self.change(|record| {
            record.location = Location::default();
            record.suspicion = None;
        });
    }

    /// Forgets a database that has been replaced, in one write. The epoch and the ticket stay unless they are given.
    pub fn reset(&mut self, new: Record, epoch: Option<String>) {
        self.served_when_loaded = None;
        self.change(|record| {
            *record = Record {
                ticket: new.ticket.or(record.ticket.take()),
                epoch: epoch.unwrap_or_else(|| record.epoch.clone()),
                ..new
            }
        });
    }

    /// Changes the record and stores it. A failure to store it only warns, because a full disk must not stop the
    /// server.
    pub fn change(&mut self, change: impl FnOnce(&mut Record)) {
        let before = self.record.clone();
        change(&mut self.record);
        if self.record != before
            && let Err(error) = self.store()
        {
            warn!(%error, "cannot write {FILE}");
        }
    }

    fn store(&self) -> io::Result<()> {
        fs::create_dir_all(disk::agent_folder(&self.paths))?;
        volume::write_atomically(&disk::agent_folder(&self.paths).join(FILE), &serde_json::to_vec(&self.record)?, 0o640)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::volume::tests::{at, volume};

    fn location(pod: &str, claim: Option<&str>, created: i64) -> Location {
        Location { pod: Some(pod.to_owned()), claim: claim.map(str::to_owned), created: Some(at(created)) }
    }

    /// What an agent makes of a volume that served as pod `a` on claim `1`, once it has also served `there`.
    fn found(there: Location, has_peers: bool) -> Record {
        let (_root, paths) = volume();
        fs::write(paths.database(), "data").unwrap();
        for (location, served) in [(location("a", Some("1"), 0), 10), (location("a", None, 0), 20)] {
            let mut earlier = VolumeState::load(&paths);
            earlier.verify(location, true);
            earlier.change(|record| record.last_served = Some(at(served)));
        }
        let mut agent = VolumeState::load(&paths);
        agent.change(|record| record.last_served = Some(at(30)));
        agent.verify(there, has_peers);
        VolumeState::load(&paths).record
    }

    #[test]
    fn a_database_that_has_moved_is_suspected_and_keeps_the_age_it_was_found_with() {
        for (there, reason) in [
            (location("b", Some("1"), 0), "its volume is a clone of that of a"),
            (location("a", Some("2"), 0), "its volume came from another claim"),
            (location("a", Some("1"), 5), "its database is a copy"),
        ] {
            let record = found(there.clone(), true);
            assert_eq!((record.suspicion.as_deref(), record.last_served), (Some(reason), Some(at(20))));
            assert_eq!(found(there, false).suspicion, None, "a node without peers accepts it");
        }
    }

    #[test]
    fn the_record_of_release_0_1_is_read_whole() {
        let path = format!("{}/../tests/formats/1/volume.json", env!("CARGO_MANIFEST_DIR"));
        let stored: serde_json::Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
        let record: Record = serde_json::from_value(stored.clone()).unwrap();
        assert!(!record.epoch.is_empty() && record.last_served.is_some());
        let written = serde_json::json!(record);
        assert!(stored.as_object().unwrap().iter().all(|(key, value)| written[key] == *value), "{written}");
    }

    #[test]
    fn one_that_has_stayed_is_not() {
        assert_eq!(found(location("a", Some("1"), 0), true).suspicion, None);
        assert_eq!(found(Location { created: None, ..location("a", None, 0) }, true).suspicion, None);
    }
}
