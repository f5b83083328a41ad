//! The limit on how many entries are deleted in a window.
//!
//! A resource whose deletion is held goes all the same. If it stayed, it would be terminating, and no GitOps tool could
//! bring it back when the commit is reverted. Its departure, which is written before any entry is deleted, carries the
//! [`Mark`]. So the count is in the cluster, and the copy here only saves a list for each deletion.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
};

use jiff::Timestamp;
use kaniward_api::{identity::KanidmKey, kanidm::DeletionBrake};
use kube::api::ObjectMeta;

use crate::{
    identity::{
        departure::{self, Mark},
        pass::Pass,
    },
    runtime::{Error, locked},
};

/// The deletions that count, by the name of their departure.
#[derive(Default)]
struct Counted(BTreeMap<String, (Timestamp, Mark)>);

/// The count of each Kanidm, once it has been read.
#[derive(Default)]
pub struct Brakes(Mutex<HashMap<KanidmKey, Arc<tokio::sync::Mutex<Option<Counted>>>>>);

impl Counted {
    fn read(departures: &[ObjectMeta]) -> Self {
        let read = |each: &ObjectMeta| Some((each.name.clone()?, (departure::deleted_at(each)?, Mark::of(each)?)));
        Self(departures.iter().filter_map(read).collect())
    }

    fn recent(&self, brake: DeletionBrake, now: Timestamp) -> impl Iterator<Item = (&String, Mark)> {
        let recent = self.0.iter().filter(move |(_, (at, _))| now.duration_since(*at) < brake.window());
        recent.map(|(name, (_, mark))| (name, *mark))
    }

    /// The mark for a deletion. One that is tried again has its place already.
    fn decide(&self, name: &str, brake: DeletionBrake, now: Timestamp) -> Mark {
        let has_room = i32::try_from(self.recent(brake, now).count()).is_ok_and(|count| count < brake.count);
        let earlier = self.recent(brake, now).find(|(own, _)| *own == name).map(|(_, mark)| mark);
        earlier.unwrap_or(if has_room { Mark::Counted } else { Mark::Held })
    }
}

impl Brakes {
    /// Writes the departure of a resource whose entry is due for deletion, and says whether it may be deleted.
    pub async fn admit(&self, pass: &Pass, brake: DeletionBrake, signed_record: &str) -> Result<bool, Error> {
        let kanidm = &pass.identity.target.kanidm;
        let name = departure::secret_name(&pass.identity);
        let shared = self.of(kanidm);
        let mut slot = shared.lock().await;
        // If a write fails, nobody knows whether it was stored, and the slot stays empty so that all is read again.
        let mut counted = match slot.take() {
            Some(counted) => counted,
            None => Counted::read(&departure::marked(&pass.kube, kanidm, &[Mark::Counted, Mark::Suspect]).await?),
        };
        let mark = counted.decide(&name, brake, pass.now);
        if mark == Mark::Held {
            let unsuspected = counted.recent(brake, pass.now).filter(|(_, mark)| *mark == Mark::Counted);
            for other in unsuspected.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
                departure::remark(&pass.kube, kanidm, &other, Some(Mark::Suspect)).await?;
                counted.0.entry(other).and_modify(|(_, mark)| *mark = Mark::Suspect);
            }
            *slot = Some(counted);
            drop(slot);
            return departure::write(pass, signed_record, Some(mark)).await.map(|()| false);
        }
        departure::write(pass, signed_record, Some(mark)).await?;
        counted.0.insert(name, (pass.now, mark));
        *slot = Some(counted);
        Ok(true)
    }

    /// Stops counting a deletion that has been undone.
    pub async fn forget(&self, kanidm: &KanidmKey, departure: &str) {
        if let Some(counted) = self.of(kanidm).lock().await.as_mut() {
            counted.0.remove(departure);
        }
    }

    /// Drops every copy that is not in use, so that the next deletion reads the departures again.
    pub fn expire(&self) {
        locked(&self.0).retain(|_, shared| Arc::strong_count(shared) > 1);
    }

    fn of(&self, kanidm: &KanidmKey) -> Arc<tokio::sync::Mutex<Option<Counted>>> {
        locked(&self.0).entry(kanidm.clone()).or_default().clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::identity::testing::minute;

    #[test]
    fn a_window_has_room_for_its_count_and_a_second_try_takes_no_more() {
        let counted =
            Counted([("a".into(), (minute(0), Mark::Suspect)), ("b".into(), (minute(30), Mark::Counted))].into());
        let cases = [
            ("new", 3, 59, Mark::Counted),
            ("new", 2, 59, Mark::Held),
            ("new", 2, 60, Mark::Counted),
            ("a", 2, 59, Mark::Suspect),
            ("a", 1, 60, Mark::Held),
            ("new", 0, 600, Mark::Held),
        ];
        for (name, count, now, expected) in cases {
            let brake = DeletionBrake { count, window_minutes: None };
            assert_eq!(counted.decide(name, brake, minute(now)), expected, "{name} {count} {now}");
        }
    }
}
