//! The resident memory of the lab's processes, read from `/proc`.

use std::{collections::BTreeMap, fs, thread::sleep, time::Duration};

use crate::large::meanwhile;

/// The words in the command line of Kaniward's replicas.
pub const REPLICAS: &str = "/usr/local/bin/kaniward run";
/// The same for the agents.
pub const AGENTS: &str = "/kaniward/bin/kaniward-agent";

/// The resident KiB of each process whose command line has these words, and how many of them are data. The rest is code,
/// which processes share and the kernel can take back.
fn sample(words: &str) -> BTreeMap<u32, (u32, u32)> {
    let size = |folder: fs::DirEntry| {
        let read = |name| fs::read_to_string(folder.path().join(name)).ok();
        read("cmdline")?.replace('\0', " ").find(words)?;
        let status = read("status")?;
        let kibibytes = |key| status.split_once(key)?.1.split_whitespace().next()?.parse().ok();
        Some((folder.file_name().to_str()?.parse().ok()?, kibibytes("VmRSS:").zip(kibibytes("RssAnon:"))?))
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(size).collect()
}

fn mebibytes(kibibytes: u32) -> String {
    format!("{:.1}", f64::from(kibibytes) / 1024.0)
}

/// Prints the size of the smallest and of the largest of those processes.
pub fn print(what: &str, words: &str) {
    let mut sizes: Vec<_> = sample(words).into_values().collect();
    sizes.sort_unstable();
    let describe = |(resident, data): &(u32, u32)| format!("{} MiB ({} data)", mebibytes(*resident), mebibytes(*data));
    println!("{what:<40} {}, {}", describe(&sizes[0]), describe(&sizes[sizes.len() - 1]));
}

/// Samples the replicas every second while some work runs, and prints the least, the median and the most that each had.
pub fn watch<T>(what: &str, work: impl FnOnce() -> T) -> T {
    // With the pause that `meanwhile` makes, this is a second.
    let sample_and_wait = |_| {
        let sizes = sample(REPLICAS);
        sleep(Duration::from_millis(800));
        sizes
    };
    let (result, samples) = meanwhile(sample_and_wait, work);
    let mut series = BTreeMap::<_, Vec<_>>::new();
    for (process, size) in samples.into_iter().flatten() {
        series.entry(process).or_default().push(size);
    }
    let describe = |mut sizes: Vec<u32>| {
        sizes.sort_unstable();
        let [least, median, most] = [0, sizes.len() / 2, sizes.len() - 1].map(|index| mebibytes(sizes[index]));
        format!("{median} MiB ({least} to {most})")
    };
    for sizes in series.into_values() {
        let (resident, data) = sizes.into_iter().unzip();
        println!("{what:<40} {}, of which data {}", describe(resident), describe(data));
    }
    result
}
