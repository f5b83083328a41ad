//! Which objects a schedule deletes. No I/O.

use std::{collections::BTreeSet, time::Duration};

use jiff::{SignedDuration, Timestamp, civil::Date, tz::TimeZone};
use kaniward_api::{
    repository::{Retention, parse_age},
    task::{Reason, Writer},
};

use crate::{Backup, Listing, bucket::Object, manifest::RESTORE_SAFETY};

/// How long a hold lasts, and how long a payload may wait for its manifest. No restore or upload takes longer.
const GRACE: SignedDuration = SignedDuration::from_hours(24);

/// A schedule's retention, with its defaults.
#[derive(Clone, Debug)]
pub struct Policy {
    last: usize,
    daily: usize,
    weekly: usize,
    monthly: usize,
    min_age: Duration,
    safety_age: Duration,
    zone: TimeZone,
}

impl Policy {
    pub fn new(retention: &Retention, safety_age: Duration, zone: TimeZone) -> Self {
        let count = |set: Option<i32>, default| set.and_then(|count| count.try_into().ok()).unwrap_or(default);
        Self {
            last: count(retention.keep_last, 8).max(1),
            daily: count(retention.daily, 7),
            weekly: count(retention.weekly, 4),
            monthly: count(retention.monthly, 12),
            min_age: retention.min_age.as_deref().and_then(parse_age).unwrap_or(Duration::from_hours(24)),
            safety_age,
            zone,
        }
    }

    /// The backups that have a place by their number or their date. `backups` has the newest first.
    fn places<'a>(&self, backups: &[&'a Backup]) -> BTreeSet<&'a str> {
        type Period = fn(Date) -> (i16, i16);
        let periods: [(usize, Period); 3] = [
            (self.daily, |date| (date.year(), date.day_of_year())),
            (self.weekly, |date| (date.iso_week_date().year(), date.iso_week_date().week().into())),
            (self.monthly, |date| (date.year(), date.month().into())),
        ];
        let mut kept: BTreeSet<_> = backups.iter().take(self.last).map(|backup| backup.id()).collect();
        for (count, period) in periods {
            let mut seen = BTreeSet::new();
            let newest_of_each =
                backups.iter().filter(|backup| seen.insert(period(self.zone.to_datetime(backup.time).date())));
            kept.extend(newest_of_each.take(count).map(|backup| backup.id()));
        }
        kept
    }
}

/// The backups that `writer`'s schedule prunes.
///
/// It considers only whole backups that Kaniward made of this Kanidm and this domain, for this schedule or before a
/// restore. The latter take no place from the former, and go by their age alone.
pub fn expired<'a>(listing: &'a Listing, writer: &Writer, policy: &Policy, now: Timestamp) -> Vec<&'a Backup> {
    let Reason::Scheduled(schedule) = &writer.reason else {
        return vec![];
    };
    let is_own = |backup: &&Backup| {
        backup.damage.is_none()
            && backup.writer_uid() == writer.uid
            && backup
                .manifest
                .as_ref()
                .and_then(|manifest| manifest.kaniward.as_ref())
                .is_some_and(|own| own.domain_uuid == writer.domain_uuid)
    };
    let is_scheduled = |backup: &&Backup| {
        backup.manifest.as_ref().and_then(|manifest| manifest.kaniward.as_ref()?.schedule.as_ref()) == Some(schedule)
    };
    let is_safety =
        |backup: &Backup| backup.manifest.as_ref().is_some_and(|manifest| manifest.backup.reason == RESTORE_SAFETY);
    let is_older =
        |backup: &Backup, age| Duration::try_from(now.duration_since(backup.time)).is_ok_and(|own| own >= age);
    let holds = listing.holds.iter().filter(|(_, hold)| !is_stale(hold, now));
    let held: BTreeSet<_> = holds.map(|(folder, _)| folder).collect();

    let own: Vec<_> = listing.backups.iter().filter(is_own).collect();
    let places = policy.places(&own.iter().copied().filter(is_scheduled).collect::<Vec<_>>());
    let is_expired = |backup: &&Backup| {
        let is_unwanted = if is_safety(backup) {
            is_older(backup, policy.safety_age)
        } else {
            is_scheduled(backup) && !places.contains(backup.id())
        };
        is_unwanted && is_older(backup, policy.min_age) && !held.contains(&backup.folder)
    };
    // The newest stays, whatever made it.
    own.into_iter().skip(1).filter(is_expired).collect()
}

/// The holds that have ended, and what is left of our cut uploads.
pub fn litter(listing: &Listing, now: Timestamp) -> impl Iterator<Item = &Object> {
    listing.holds.iter().map(|(_, hold)| hold).chain(&listing.orphans).filter(move |object| is_stale(object, now))
}

fn is_stale(object: &Object, now: Timestamp) -> bool {
    now.duration_since(object.modified) > GRACE
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    const HOUR: SignedDuration = SignedDuration::from_hours(1);

    fn time(text: &str) -> Timestamp {
        text.parse().unwrap()
    }

    fn writer() -> Writer {
        Writer {
            uid: "own".into(),
            domain_uuid: "domain".into(),
            reason: Reason::Scheduled("nightly".into()),
            ..<_>::default()
        }
    }

    fn policy([last, daily, weekly, monthly]: [usize; 4], zone: &str) -> Policy {
        let zone = TimeZone::get(zone).unwrap();
        Policy { last, daily, weekly, monthly, min_age: Duration::ZERO, safety_age: Duration::from_hours(720), zone }
    }

    fn prune(listing: &mut Listing, policy: &Policy, now: Timestamp) -> Vec<Backup> {
        let gone: BTreeSet<_> =
            expired(listing, &writer(), policy, now).iter().map(|backup| backup.folder.clone()).collect();
        listing.backups.extract_if(.., |backup| gone.contains(&backup.folder)).collect()
    }

    #[test]
    fn each_rule_keeps_the_newest_of_its_periods_in_the_schedules_zone() {
        let times = ["01-05T00:30", "01-04T23:30", "01-04T12:00", "01-02T12:00", "01-01T00:30"];
        for (counts, zone, expected) in [
            ([2, 0, 0, 0], "UTC", "01"),
            ([1, 3, 0, 0], "UTC", "013"),
            ([1, 3, 0, 0], "Europe/Oslo", "023"),
            ([1, 0, 9, 0], "UTC", "01"),
            ([1, 0, 0, 9], "UTC", "0"),
            ([1, 0, 0, 9], "America/Lima", "04"),
        ] {
            let backup =
                |(id, at): (usize, &&str)| Backup::of(&writer(), &id.to_string(), time(&format!("2026-{at}:00Z")));
            let mut listing = Listing { backups: times.iter().enumerate().map(backup).collect(), ..Listing::default() };
            prune(&mut listing, &policy(counts, zone), time("2027-01-01T00:00:00Z"));
            assert_eq!(listing.backups.iter().map(Backup::id).collect::<String>(), expected, "{counts:?} {zone}");
        }
    }

    /// Backups of every sort. The id of one that must never be pruned starts with `safe`.
    fn random_listing(rng: &mut Rng, now: Timestamp) -> Listing {
        let mut listing = Listing::default();
        for number in 0..rng.usize(..60) {
            let at = now - HOUR * rng.i32(-5..3000);
            let of = |writer: &Writer, id: &str| Backup::of(writer, &format!("{id}{number}"), at);
            let mut backup = of(&writer(), "safe");
            match rng.u8(..14) {
                0 => backup = of(&Writer { uid: "other".into(), ..writer() }, "safe"),
                1 => backup = of(&Writer { domain_uuid: "other".into(), ..writer() }, "safe"),
                2 => backup = of(&Writer { reason: Reason::Scheduled("other".into()), ..writer() }, "safe"),
                3 => backup = of(&Writer { reason: Reason::Manual, ..writer() }, "safe"),
                4 => backup.damage = Some(String::new()),
                5 => backup.manifest.as_mut().unwrap().kaniward = None,
                6 => listing
                    .holds
                    .push((backup.folder.clone(), Object { key: String::new(), size: 0, modified: now - HOUR })),
                7 => backup = of(&Writer { reason: Reason::RestoreSafety, ..writer() }, "before-restore"),
                _ => backup = of(&writer(), "scheduled"),
            }
            listing.backups.push(backup);
        }
        listing.backups.sort_by_key(|backup| std::cmp::Reverse(backup.time));
        listing
    }

    #[test]
    fn nothing_goes_that_is_not_ours_held_young_or_the_newest_and_a_second_run_takes_nothing() {
        let now = time("2026-06-01T00:00:00Z");
        let mut pruned = 0;
        for seed in 0..300 {
            let rng = &mut Rng::with_seed(seed);
            let mut listing = random_listing(rng, now);
            let counts = [rng.usize(1..4), rng.usize(..4), rng.usize(..4), rng.usize(..4)];
            let policy = Policy { min_age: Duration::from_hours(rng.u64(..200)), ..policy(counts, "Europe/Oslo") };
            let newest = listing.backups.iter().find(|backup| backup.id().starts_with("scheduled")).cloned();
            let gone = prune(&mut listing, &policy, now);
            for backup in &gone {
                let least = if backup.id().starts_with("before") { policy.safety_age } else { policy.min_age };
                assert!(!backup.id().starts_with("safe") && backup.time + least <= now, "seed {seed}: {}", backup.id());
                assert!(
                    listing.backups.iter().any(|left| left.damage.is_none() && left.time >= backup.time),
                    "seed {seed}"
                );
            }
            // Only one that is held, and so called safe, can take the place of the newest.
            if let Some(newest) = newest.filter(|_| listing.holds.is_empty()) {
                assert!(listing.backups.iter().any(|left| left.id() == newest.id()), "seed {seed}");
            }
            assert!(prune(&mut listing, &policy, now).is_empty(), "seed {seed}");
            pruned += gone.len();
        }
        assert!(pruned > 1000, "{pruned}");
    }

    #[test]
    fn pruning_after_each_backup_leaves_what_pruning_once_at_the_end_would() {
        for seed in 0..30 {
            let rng = &mut Rng::with_seed(seed);
            let policy = policy([rng.usize(1..4), rng.usize(..5), rng.usize(..5), rng.usize(..5)], "Pacific/Chatham");
            let mut now = time("2025-12-01T00:00:00Z");
            let mut often = Listing::default();
            let mut once = Listing::default();
            for id in 0..150 {
                now += HOUR * rng.i32(1..60);
                let backup = Backup::of(&writer(), &id.to_string(), now);
                often.backups.insert(0, backup.clone());
                once.backups.insert(0, backup);
                prune(&mut often, &policy, now);
            }
            prune(&mut once, &policy, now);
            let [often, once] =
                [often, once].map(|listing| listing.backups.iter().map(|backup| backup.time).collect::<Vec<_>>());
            assert_eq!(often, once, "seed {seed}");
            assert!(once.len() <= policy.last + policy.daily + policy.weekly + policy.monthly, "seed {seed}");
        }
    }
}
