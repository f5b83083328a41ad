//! The resident memory of the lab's processes, read from `/proc`.

use std::{
    collections::BTreeMap,
    fs,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

/// The words in the command line of Kaniward's replicas.
pub const REPLICAS: &str = "/usr/local/bin/kaniward run";

/// The resident MiB of each process whose command line has these words, and how many of them are data. The rest is code,
/// which processes share and the kernel can take back.
fn sample(words: &str) -> BTreeMap<u32, (u64, u64)> {
    let size = |folder: fs::DirEntry| {
        let read = |name| fs::read_to_string(folder.path().join(name)).ok();
        read("cmdline")?.replace('\0', " ").find(words)?;
        let status = read("status")?;
        let mebibytes =
            |key| Some((status.split_once(key)?.1.split_whitespace().next()?.parse::<u64>().ok()? + 512) >> 10);
        Some((folder.file_name().to_str()?.parse().ok()?, mebibytes("VmRSS:").zip(mebibytes("RssAnon:"))?))
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(size).collect()
}

pub fn print(what: &str, words: &str) {
    let mut sizes: Vec<_> = sample(words).into_values().collect();
    sizes.sort_unstable();
    println!("{what:<40} {sizes:?} MiB (resident, data)");
}

/// Samples the replicas every second while some work runs, and prints the least and the most that each had.
pub fn watch<T>(what: &str, work: impl FnOnce() -> T) -> T {
    let is_done = AtomicBool::new(false);
    let mut ranges = BTreeMap::new();
    let result = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                for (process, (size, _)) in sample(REPLICAS) {
                    let (least, most) = ranges.entry(process).or_insert((size, size));
                    *least = size.min(*least);
                    *most = size.max(*most);
                }
                thread::sleep(Duration::from_secs(1));
            }
        });
        let _stop = Stop(&is_done);
        work()
    });
    let mut ranges: Vec<_> = ranges.into_values().collect();
    ranges.sort_unstable();
    println!("{what:<40} {ranges:?} MiB (least, most)");
    result
}

/// Ends the sampling even if the work panics.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
