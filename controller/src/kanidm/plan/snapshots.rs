//! When to take a snapshot, which to prune, and which one a cluster without volumes starts from.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{
    api::core::v1::{PersistentVolumeClaimSpec, TypedLocalObjectReference},
    apimachinery::pkg::api::resource::Quantity,
};
use kaniward_api::{
    backup::{LATEST, SNAPSHOT_GROUP, SNAPSHOT_KIND},
    quantity::exceeds,
};
use kube::api::ObjectMeta;

use crate::runtime::conditions::Blocker;

/// After this, a snapshot that is neither ready nor failed no longer holds the next one up.
const PATIENCE: SignedDuration = SignedDuration::from_hours(1);

pub const FAILED: &str = "SnapshotFailed";

/// A VolumeSnapshot in the Kanidm's namespace that is not being deleted.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub name: String,
    pub created: Timestamp,
    pub ready: bool,
    pub error: Option<String>,
    /// Its domain, if this Kanidm's schedule took it.
    pub domain: Option<String>,
    /// The least size of a claim that is filled from it.
    pub restore_size: Option<Quantity>,
    pub metadata: ObjectMeta,
}

/// The schedule of one Kanidm.
pub struct Policy<'a> {
    pub period: SignedDuration,
    pub retained: usize,
    /// When snapshots were enabled.
    pub since: Timestamp,
    /// Those of another domain, left by an earlier Kanidm of this name, are never pruned.
    pub domain: &'a str,
    /// The one that the claim template names.
    pub source: Option<&'a str>,
}

impl Policy<'_> {
    /// Ours, the newest first.
    pub fn own<'a>(&self, all: &'a [Snapshot]) -> Vec<&'a Snapshot> {
        let mut own: Vec<_> = all.iter().filter(|snapshot| snapshot.domain.as_deref() == Some(self.domain)).collect();
        own.sort_by_key(|snapshot| std::cmp::Reverse((snapshot.created, &snapshot.name)));
        own
    }

    pub fn is_due(&self, all: &[Snapshot], now: Timestamp) -> bool {
        let newest = self.own(all).first().copied();
        let is_pending = newest.is_some_and(|newest| !newest.ready && newest.error.is_none());
        let start = newest.map_or(self.since, |newest| newest.created.max(self.since));
        now.duration_since(start) >= if is_pending { self.period.max(PATIENCE) } else { self.period }
    }

    /// The error of our newest snapshot that has ended, if it failed.
    pub fn failure(&self, all: &[Snapshot]) -> Option<Blocker> {
        let ended = self.own(all).into_iter().find(|snapshot| snapshot.ready || snapshot.error.is_some())?;
        let mut message = format!("VolumeSnapshot {}: {}", ended.name, ended.error.as_deref().unwrap_or_default());
        // One is taken before the oldest is pruned, so a driver's limit must be higher than the number that is kept.
        let kept = self.own(all).iter().filter(|snapshot| snapshot.ready).count();
        if kept > 1 {
            let fewer = kept - 1;
            message =
                format!("{message}. If the driver allows only {kept} of a volume, set snapshotsRetained to {fewer}");
        }
        (!ended.ready).then(|| Blocker::new(FAILED, message))
    }

    /// Those to delete. Only ready ones count, so failures never push a good one out.
    pub fn surplus<'a>(&self, all: &'a [Snapshot]) -> Vec<&'a Snapshot> {
        let own = self.own(all);
        let old = own.iter().filter(|snapshot| snapshot.ready).skip(self.retained.max(1));
        let failed = own.iter().skip(2).filter(|snapshot| !snapshot.ready);
        old.chain(failed).copied().filter(|snapshot| Some(snapshot.name.as_str()) != self.source).collect()
    }
}

/// Whether the first claim may be made from a snapshot. That is only when the data is on no volume and in no pod.
pub fn may_seed(has_volume: bool, has_pod: bool, terminating_claims: &[String]) -> Result<bool, Blocker> {
    match terminating_claims.first() {
        _ if has_volume || has_pod => Ok(false),
        Some(claim) => {
            Err(Blocker::new("WaitingForSnapshot", format!("No server starts until claim {claim} has gone")))
        }
        None => Ok(true),
    }
}

/// The snapshot that `source` stands for. With none yet for `$(latest)`, a cluster starts empty.
pub fn resolve<'a>(source: &str, all: &'a [Snapshot], pin: Option<&String>) -> Result<Option<&'a Snapshot>, Blocker> {
    let wait = |why: String| Err(Blocker::new("WaitingForSnapshot", format!("No server starts, since {why}")));
    let is_meant = |snapshot: &&Snapshot| match source {
        LATEST => snapshot.domain.is_some() && (pin.is_none() || snapshot.domain.as_ref() == pin),
        name => snapshot.name == name,
    };
    match all.iter().filter(is_meant).max_by_key(|snapshot| (snapshot.ready, snapshot.created)) {
        Some(snapshot) if snapshot.ready => Ok(Some(snapshot)),
        Some(Snapshot { name, error, .. }) => {
            wait(format!("VolumeSnapshot {name} is not ready. {}", error.as_deref().unwrap_or_default()))
        }
        None if source == LATEST => Ok(None),
        None => wait(format!("VolumeSnapshot {source} does not exist")),
    }
}

/// `spec`, filled from a snapshot, and at least as large as that.
pub fn filled_from(mut spec: PersistentVolumeClaimSpec, snapshot: &Snapshot) -> PersistentVolumeClaimSpec {
    spec.data_source = Some(TypedLocalObjectReference {
        api_group: Some(SNAPSHOT_GROUP.to_owned()),
        kind: SNAPSHOT_KIND.to_owned(),
        name: snapshot.name.clone(),
    });
    let size = spec.resources.as_mut().and_then(|resources| resources.requests.as_mut()?.get_mut("storage"));
    if let Some((size, needed)) =
        size.zip(snapshot.restore_size.as_ref()).filter(|(size, needed)| exceeds(needed, size))
    {
        size.clone_from(needed);
    }
    spec
}

#[cfg(test)]
mod tests {
    use super::*;

    fn minute(minute: i64) -> Timestamp {
        Timestamp::from_second(minute * 60).unwrap()
    }

    /// One letter for each ten minutes: ready, failed, pending, another domain's, or a user's.
    fn history(letters: &str) -> Vec<Snapshot> {
        let snapshot = |(index, letter): (i64, char)| Snapshot {
            name: index.to_string(),
            created: minute(index * 10),
            ready: "rou".contains(letter),
            error: (letter == 'f').then(String::new),
            domain: (letter != 'u').then(|| if letter == 'o' { "other" } else { "own" }.to_owned()),
            ..Snapshot::default()
        };
        (1..).zip(letters.chars()).map(snapshot).collect()
    }

    fn policy(retained: usize) -> Policy<'static> {
        Policy { period: SignedDuration::from_mins(10), retained, since: minute(0), domain: "own", source: Some("2") }
    }

    #[test]
    fn one_is_due_each_period_from_the_first_on() {
        for (letters, due) in [("", 10), ("r", 20), ("rf", 30), ("rp", 80), ("ruo", 20)] {
            assert_eq!(
                [due - 1, due].map(|now| policy(1).is_due(&history(letters), minute(now))),
                [false, true],
                "{letters}"
            );
        }
    }

    #[test]
    fn only_our_own_are_pruned_and_never_the_last_good_one_or_the_source() {
        for (letters, retained, pruned) in [("rrrrr", 2, "3 1"), ("ruffpf", 1, "4 3"), ("r", 0, ""), ("uuoor", 1, "")] {
            let all = history(letters);
            let names: Vec<_> = policy(retained).surplus(&all).iter().map(|snapshot| snapshot.name.as_str()).collect();
            assert_eq!(names.join(" "), pruned, "{letters}");
        }
    }

    #[test]
    fn a_failure_is_reported_until_a_later_snapshot_is_ready() {
        for (letters, has_failed) in [("", false), ("rf", true), ("rfp", true), ("rfr", false), ("fu", true)] {
            assert_eq!(policy(1).failure(&history(letters)).is_some(), has_failed, "{letters}");
        }
    }

    #[test]
    fn a_driver_with_a_limit_of_three_gets_room_once_the_advice_is_followed() {
        let full = history("urrrff");
        let message = policy(7).failure(&full).unwrap().message;
        assert!(message.ends_with("allows only 3 of a volume, set snapshotsRetained to 2"), "{message}");
        let pruned = Policy { source: None, ..policy(2) }.surplus(&full);
        assert_eq!(pruned.iter().map(|snapshot| snapshot.name.as_str()).collect::<Vec<_>>(), ["2"]);
        assert_eq!(policy(7).failure(&history("rf")).unwrap().message, "VolumeSnapshot 2: ");
    }

    #[test]
    fn latest_is_our_newest_ready_one_and_a_name_must_be_there() {
        let found = |source: &str, letters: &str, pin: Option<&str>| {
            let all = history(letters);
            let pin = pin.map(str::to_owned);
            resolve(source, &all, pin.as_ref())
                .map_or("wait".to_owned(), |found| found.map_or("empty", |found| &found.name).to_owned())
        };
        assert_eq!([found(LATEST, "rropu", Some("own")), found(LATEST, "rropu", None)], ["2", "3"]);
        assert_eq!([found(LATEST, "u", None), found(LATEST, "p", None)], ["empty", "wait"]);
        assert_eq!([found("1", "u", None), found("2", "u", None)], ["1", "wait"]);
    }

    #[test]
    fn a_snapshot_is_used_only_when_no_volume_or_pod_is_left() {
        let terminating = ["old".to_owned()];
        let cases = [
            (true, false, &terminating[..], Ok(false)),
            (false, true, &[], Ok(false)),
            (false, false, &terminating, Err("WaitingForSnapshot")),
            (false, false, &[], Ok(true)),
        ];
        for (has_volume, has_pod, claims, expected) in cases {
            assert_eq!(may_seed(has_volume, has_pod, claims).map_err(|blocker| blocker.reason), expected);
        }
    }
}
