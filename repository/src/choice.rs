//! Which backups a restore or a bootstrap may take. No I/O.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use kaniward_api::task::Wanted;

use crate::Backup;

/// The backups that are wanted, the newest first.
///
/// One whose manifest is damaged might be, and so is among them. Leaving it out could make a repository seem empty.
pub fn candidates<'a>(backups: &'a [Backup], wanted: &Wanted) -> Vec<&'a Backup> {
    let is_wanted = |backup: &&Backup| {
        let is_of_domain = |uuid: &String| {
            !wanted.retired.contains(uuid) && wanted.domain_uuid.as_ref().is_none_or(|wanted| wanted == uuid)
        };
        backup.manifest.as_ref().is_none_or(|manifest| manifest.source.domain.eq_ignore_ascii_case(&wanted.domain))
            && backup.domain_uuid.as_ref().is_none_or(is_of_domain)
            && wanted.id.as_ref().is_none_or(|id| id.eq_ignore_ascii_case(backup.id()))
            && wanted.writer_uid.as_ref().is_none_or(|uid| uid == backup.writer_uid())
            && wanted.before.is_none_or(|time| backup.time < time)
    };
    backups.iter().filter(is_wanted).collect()
}

/// Describes the domains among some backups, if there are several, since nothing says which of them is meant.
pub fn rival_domains(backups: &[&Backup]) -> Option<String> {
    let mut newest = BTreeMap::new();
    for backup in backups {
        newest.extend(
            backup.domain_uuid.as_ref().filter(|uuid| !newest.contains_key(uuid)).map(|uuid| (uuid, backup.time)),
        );
    }
    let described = newest.iter().take(8).map(|(uuid, time)| format!("{uuid:.36} (last backed up at {time:.0})"));
    (newest.len() > 1).then(|| described.collect::<Vec<_>>().join(", "))
}

/// The newest backups of two writers that ran at the same time, if the newest writer has such a rival.
///
/// A successor begins after its predecessor has ended. A copy does not, and neither then has all of the other's changes.
pub fn rival_writers<'a>(backups: &[&'a Backup]) -> Option<[&'a Backup; 2]> {
    let readable = || backups.iter().copied().filter(|backup| backup.manifest.is_some());
    let newest = readable().next()?;
    let first = readable().rfind(|backup| backup.writer_uid() == newest.writer_uid())?;
    readable()
        .find(|backup| backup.writer_uid() != newest.writer_uid() && backup.time > first.time)
        .map(|rival| [newest, rival])
}

/// Whether a writer runs Kaniop, which answers no question, and has not yet missed two backups.
pub fn may_be_live_kaniop(backups: &[&Backup], writer_uid: &str, now: Timestamp) -> bool {
    let mut own = backups.iter().filter(|backup| backup.writer_uid() == writer_uid);
    let Some(newest) =
        own.next().filter(|newest| newest.manifest.as_ref().is_some_and(|manifest| manifest.kaniward.is_none()))
    else {
        return false;
    };
    let period = own.next().map_or(SignedDuration::from_hours(24), |before| newest.time.duration_since(before.time));
    now.duration_since(newest.time) / 2 < period
}

/// The one backup that a restore takes, or why there is none.
///
/// For a restore by time, the domain's UUID and the writer in `wanted` are preferences: each counts if the repository has
/// a backup that fits it. A damaged backup is never passed over, since that would lose more than its user has agreed to.
pub fn for_restore<'a>(backups: &'a [Backup], wanted: &Wanted) -> Result<&'a Backup, String> {
    let is_known = wanted.id.is_none() && backups.iter().any(|backup| backup.domain_uuid == wanted.domain_uuid);
    let mut wanted = Wanted { domain_uuid: wanted.domain_uuid.clone().filter(|_| is_known), ..wanted.clone() };
    if candidates(backups, &wanted).is_empty() {
        wanted.writer_uid = None;
    }
    let found = candidates(backups, &wanted);
    if let Some(domains) = rival_domains(&found) {
        return Err(format!("The repository has backups of several domains: {domains}. Name one backup by its id"));
    }
    let id = wanted.id.map(|id| format!(" {id}")).unwrap_or_default();
    let before = wanted.before.map(|time| format!(" from before {time:.0}")).unwrap_or_default();
    found.first().copied().ok_or_else(|| format!("The repository has no backup{id} of {}{before}", wanted.domain))
}

#[cfg(test)]
mod tests {
    use kaniward_api::task::Writer;

    use super::*;

    fn second(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// Each is called after its time.
    fn backups() -> Vec<Backup> {
        let backup = |time: i64, domain: &str, domain_uuid: &str, uid: &str| {
            let writer =
                Writer { domain: domain.into(), domain_uuid: domain_uuid.into(), uid: uid.into(), ..<_>::default() };
            Backup::of(&writer, &time.to_string(), second(time))
        };
        vec![
            backup(5, "other", "x", "u"),
            backup(4, "idm", "b", "v"),
            backup(3, "idm", "a", "u"),
            backup(2, "idm", "a", "w"),
        ]
    }

    fn wanted() -> Wanted {
        Wanted { domain: "idm".to_owned(), ..Wanted::default() }
    }

    #[test]
    fn a_backup_is_left_out_only_if_it_is_known_to_be_unwanted() {
        let mut all = backups();
        all.push(Backup { manifest: None, domain_uuid: None, ..Backup::of(&Writer::default(), "1", second(1)) });
        for (wanted, expected) in [
            (wanted(), "4321"),
            (Wanted { retired: vec!["b".into()], ..wanted() }, "321"),
            (Wanted { domain_uuid: Some("b".into()), ..wanted() }, "41"),
            (Wanted { writer_uid: Some("u".into()), ..wanted() }, "3"),
            (Wanted { before: Some(second(3)), ..wanted() }, "21"),
        ] {
            assert_eq!(candidates(&all, &wanted).iter().map(|backup| backup.id()).collect::<String>(), expected);
        }
    }

    #[test]
    fn a_restore_by_time_stays_in_its_domain_and_never_guesses() {
        let all = backups();
        let by_time =
            |time, pin: &str| Wanted { before: Some(second(time)), domain_uuid: Some(pin.into()), ..wanted() };
        for (wanted, expected) in [
            (by_time(9, "a"), "3"),
            (Wanted { writer_uid: Some("w".into()), ..by_time(9, "a") }, "2"),
            (Wanted { writer_uid: Some("successor".into()), ..by_time(9, "a") }, "3"),
            (by_time(4, "new"), "3"),
            (by_time(4, "b"), "The repository has no backup of idm from before 1970-01-01T00:00:04Z"),
            (
                by_time(9, "new"),
                "The repository has backups of several domains: a (last backed up at 1970-01-01T00:00:03Z), b",
            ),
            (Wanted { id: Some("4".into()), domain_uuid: Some("a".into()), ..wanted() }, "4"),
            (Wanted { id: Some("5".into()), ..wanted() }, "The repository has no backup 5 of idm"),
        ] {
            let outcome = for_restore(&all, &wanted).map_or_else(|why| why, |backup| backup.id().to_owned());
            assert!(outcome.starts_with(expected), "{outcome}");
        }
    }

    /// A backup by each of these writers, the newest first, 10 s apart and ending at second 100. `k` runs Kaniop.
    fn written_by(writers: &str) -> Vec<Backup> {
        let backup = |(index, uid): (i64, char)| {
            let mut backup = Backup::of(&Writer { uid: uid.into(), ..Writer::default() }, "", second(100 - 10 * index));
            backup.manifest.as_mut().unwrap().kaniward.take_if(|_| uid == 'k');
            backup
        };
        (0..).zip(writers.chars()).map(backup).collect()
    }

    #[test]
    fn writers_are_rivals_only_if_the_newest_began_before_another_ended() {
        for (writers, expected) in
            [("", None), ("aaa", None), ("bbaa", None), ("cbab", None), ("abab", Some("ab")), ("aaba", Some("ab"))]
        {
            let backups = written_by(writers);
            let rivals = rival_writers(&Vec::from_iter(&backups)).map(|both| both.map(Backup::writer_uid).concat());
            assert_eq!(rivals.as_deref(), expected, "{writers}");
        }
    }

    #[test]
    fn kaniop_counts_as_live_until_it_has_missed_two_backups() {
        for (writers, uid, now, expected) in
            [("kk", "k", 119, true), ("kk", "k", 120, false), ("k", "k", 90_000, true), ("aa", "a", 100, false)]
        {
            assert_eq!(
                may_be_live_kaniop(&Vec::from_iter(&written_by(writers)), uid, second(now)),
                expected,
                "{writers} {now}"
            );
        }
    }
}
