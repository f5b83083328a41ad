//! The resident memory of the lab's processes, read from `/proc`.

use std::{collections::BTreeMap, fs, thread::sleep, time::Duration};

use crate::large::meanwhile;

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
    // With the pause that `meanwhile` makes, this is a second.
    let sample_and_wait = |_| {
        let sizes = sample(REPLICAS);
        sleep(Duration::from_millis(800));
        sizes
    };
    let (result, samples) = meanwhile(sample_and_wait, work);
    let mut ranges = BTreeMap::new();
    for (process, (size, _)) in samples.into_iter().flatten() {
        let (least, most) = ranges.entry(process).or_insert((size, size));
        *least = size.min(*least);
        *most = size.max(*most);
    }
    let mut ranges: Vec<_> = ranges.into_values().collect();
    ranges.sort_unstable();
    println!("{what:<40} {ranges:?} MiB (least, most)");
    result
}
