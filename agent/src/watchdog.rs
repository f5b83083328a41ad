//! The two reasons to end a command of Kanidm's early. How long it has taken is not one, since that grows with the
//! database.

use std::{fs, future::pending, time::Duration};

use kaniward_client::disk::rounded;
use tokio::time::sleep;

/// A process that uses less than [`LEAST_WORK`] of CPU time in this long is stuck. An idle server uses far less, and
/// one that waits for a slow disk or a small CPU limit uses more.
const STALL_WINDOW: Duration = Duration::from_mins(2);
const LEAST_WORK: Duration = Duration::from_millis(500);
/// Kanidm allocates up to about 10 MiB in this time.
const MEMORY_POLL: Duration = Duration::from_millis(10);

/// Returns once a process has stopped making progress.
pub async fn stalled(pid: Option<u32>) {
    let used = || cpu_time(&fs::read_to_string(format!("/proc/{}/stat", pid?)).ok()?);
    loop {
        let before = used().unwrap_or_default();
        sleep(STALL_WINDOW).await;
        if used().unwrap_or_default() < before + LEAST_WORK {
            return;
        }
    }
}

/// The user and system time in `/proc/<pid>/stat`. The process's name, which may hold anything, comes before them.
fn cpu_time(stat: &str) -> Option<Duration> {
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    let ticks: u64 = times.map(|ticks| ticks.parse::<u64>().ok()).sum::<Option<_>>()?;
    Some(Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()))
}

/// Returns, with what to tell the user, once the container is about to run out of memory. The kernel would then kill
/// all of its processes, the server included.
pub async fn out_of_memory() -> String {
    while let Some(memory) = Memory::of_container() {
        if memory.is_nearly_full() {
            return format!(
                "it needs more memory than the container's limit of {} leaves. Raise resources.limits.memory",
                rounded(memory.limit)
            );
        }
        sleep(MEMORY_POLL).await;
    }
    pending().await
}

/// In bytes.
#[derive(Debug, PartialEq, Eq)]
struct Memory {
    limit: u64,
    /// Without the page cache, which the kernel takes back.
    used: u64,
}

impl Memory {
    /// Nothing if it has no limit.
    fn of_container() -> Option<Self> {
        Self::read(|name| fs::read_to_string(format!("/sys/fs/cgroup/{name}")).ok())
    }

    fn read(file: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let value = |stat: &str, key: &str| {
            stat.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse::<u64>().ok())
        };
        if let Some(limit) = file("memory.max") {
            let stat = file("memory.stat")?;
            return Some(Self {
                limit: limit.trim().parse().ok()?,
                used: value(&stat, "anon")? + value(&stat, "shmem")?,
            });
        }
        // Version 1 of cgroups writes a huge number for "no limit".
        let stat = file("memory/memory.stat")?;
        let limit = value(&stat, "hierarchical_memory_limit").filter(|limit| *limit < 1 << 62)?;
        Some(Self { limit, used: value(&stat, "total_rss")? + value(&stat, "total_shmem")? })
    }

    fn is_nearly_full(&self) -> bool {
        self.used > self.limit - self.limit / 10
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_read_under_both_versions_of_cgroups() {
        const V2_STAT: (&str, &str) = ("memory.stat", "anon 90\nfile 500\nanon_thp 7\nshmem 1\n");
        let read = |files: &[(&str, &str)]| {
            Memory::read(|name| Some(files.iter().find(|(known, _)| *known == name)?.1.to_owned()))
        };
        let v1 = |limit: u64| format!("rss 1\nhierarchical_memory_limit {limit}\ntotal_rss 89\ntotal_shmem 1\n");
        let full = read(&[("memory.max", "100\n"), V2_STAT]).unwrap();
        let roomy = read(&[("memory/memory.stat", &v1(100))]).unwrap();
        assert_eq!([&full, &roomy], [&Memory { limit: 100, used: 91 }, &Memory { limit: 100, used: 90 }]);
        assert!(full.is_nearly_full() && !roomy.is_nearly_full());
        assert_eq!(read(&[("memory.max", "max\n"), V2_STAT]), None);
        assert_eq!(read(&[("memory/memory.stat", &v1(9_223_372_036_854_771_712))]), None);
    }

    #[test]
    fn cpu_time_is_found_whatever_the_process_is_called() {
        let ticks = rustix::param::clock_ticks_per_second();
        let stat = format!("7 (a) b) S 1 7 7 0 -1 4194560 100 0 0 0 {} {ticks} 9 9 20 0", 2 * ticks);
        assert_eq!(cpu_time(&stat), Some(Duration::from_secs(3)));
    }
}
