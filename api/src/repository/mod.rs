//! The kinds for backups in a bucket: the repository, a schedule that fills it, and the record of one backup there.
//!
//! Doc comments on fields are what `kubectl explain` shows, up to about 200 characters.

mod record;
mod schedule;
mod spec;

use std::time::Duration;

pub use record::{BackupRecord, RECORD_FINALIZER, RecordPhase, RecordSpec, RecordStatus, is_record};
pub use schedule::{ConcurrencyPolicy, Drill, KanidmBackupSchedule, Retention, ScheduleSpec, ScheduleStatus};
pub use spec::{
    Authentication, Azure, Credentials, Encryption, EncryptionMode, Gcs, KanidmBackupRepository, KeyRef, Limits,
    RepositorySpec, RepositoryStatus, Role, S3, WorkloadIdentity,
};

/// The key of a master key in the Secret that `encryption.keyRef` names.
pub const MASTER_KEY: &str = "encryption-key";

/// Reads an age such as `36h` or `45d`. A bare number means hours.
pub fn parse_age(text: &str) -> Option<Duration> {
    let (number, hours) = text.strip_suffix('d').map_or((text.strip_suffix('h').unwrap_or(text), 1), |days| (days, 24));
    Some(Duration::from_hours(u64::from(number.parse::<u32>().ok()?) * hours))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_age_is_in_hours_or_days() {
        let hours = |text| parse_age(text).map(|age| age.as_secs() / 3600);
        assert_eq!(["36h", "2d", "5", "0"].map(hours), [36, 48, 5, 0].map(Some));
        assert_eq!(["", "d", "1w", "30m", "-1h", "1.5d", "1hd"].map(hours), [None; 7]);
    }
}
