//! The room on a data volume, and how much of it must stay free. The agent and the controller judge it alike.

use bytesize::{ByteSize, MIB};
use serde::{Deserialize, Serialize};

/// What is on a data volume, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DiskUsage {
    /// The size of the file system.
    pub capacity: u64,
    /// What the server may still write.
    pub available: u64,
    /// The live database, with its write-ahead log.
    pub database: u64,
    /// The backup folder.
    pub backups: u64,
    /// The agent's folder, with its copies of the database.
    pub copies: u64,
}

impl DiskUsage {
    /// What no backup or copy of ours may take, so that the server can go on writing.
    pub fn reserve(&self) -> u64 {
        (self.capacity / 20).clamp(16 * MIB, 512 * MIB)
    }

    /// Checks that `size` more bytes leave the reserve free.
    pub fn check_room(&self, size: u64) -> Result<(), String> {
        if self.available >= size + self.reserve() {
            return Ok(());
        }
        Err(format!("it needs {}, and {} must stay free: {}", rounded(size), rounded(self.reserve()), self.describe()))
    }

    /// Whether there will soon be no room for a copy of the database, which every upgrade needs.
    pub fn is_low(&self) -> bool {
        self.available < self.database + 2 * self.reserve()
    }

    /// How much is free, and what uses the rest.
    pub fn describe(&self) -> String {
        let other = self.capacity.saturating_sub(self.available + self.database + self.backups + self.copies);
        format!(
            "{} of {} are free; the database has {}, /data/backups {}, the copies in /data/kaniward {}, and other files {}",
            rounded(self.available),
            rounded(self.capacity),
            rounded(self.database),
            rounded(self.backups),
            rounded(self.copies),
            rounded(other),
        )
    }
}

/// A size in whole mebibytes at the finest, so that a status that repeats it does not change with every write.
pub fn rounded(bytes: u64) -> String {
    ByteSize((bytes + MIB / 2) / MIB * MIB).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usage(capacity: u64, available: u64) -> DiskUsage {
        DiskUsage { capacity: capacity * MIB, available: available * MIB, database: 40 * MIB, backups: MIB, copies: 0 }
    }

    #[test]
    fn a_volume_is_low_well_before_a_copy_is_refused() {
        let cases = [
            (1000, 140, false, true),
            (1000, 139, true, true),
            (1000, 90, true, true),
            (1000, 89, true, false),
            (100, 56, true, true),
            (100, 55, true, false),
            (1_000_000, 1064, false, true),
        ];
        for (capacity, available, is_low, has_room) in cases {
            let usage = usage(capacity, available);
            assert_eq!(usage.is_low(), is_low, "{available} of {capacity}");
            assert_eq!(usage.check_room(usage.database).is_ok(), has_room, "{available} of {capacity}");
        }
    }

    #[test]
    fn a_refusal_says_what_uses_the_room() {
        assert_eq!(
            usage(1000, 60).check_room(40 * MIB).unwrap_err(),
            "it needs 40.0 MiB, and 50.0 MiB must stay free: 60.0 MiB of 1000.0 MiB are free; the database has 40.0 MiB, \
             /data/backups 1.0 MiB, the copies in /data/kaniward 0 B, and other files 899.0 MiB"
        );
    }
}
