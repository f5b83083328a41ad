//! How long things take on real pods, and how much memory. Nothing here fails for being slow.

mod accounts;
mod directory;
mod editor;
mod fleet;
mod idle;
mod load;
mod memory;
mod persons;
mod resident;
mod servers;

use std::time::{Duration, Instant};

use kaniward_harness::Kubectl;

use self::{
    accounts::accounts, directory::directory, fleet::fleet, memory::memory, persons::persons, servers::servers,
};
use crate::operator::install_with;

crate::tests![servers, persons, directory, accounts, fleet, memory];

/// As the chart has it.
const RESYNC: Duration = Duration::from_mins(1);

/// Installs the chart with its own intervals, in place of the short ones of the tests.
fn install_as_released(operator: &Kubectl) {
    install_with(operator, RESYNC, &["--set=env[0].value=20s"]);
}

/// The first for `tests/bench --quick`, and otherwise the second.
fn quick_or<T>(quick: T, full: T) -> T {
    if std::env::var_os("KANIWARD_BENCH_QUICK").is_some() { quick } else { full }
}

fn runs() -> usize {
    quick_or(1, 3)
}

fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// Prints the median, the 99th percentile and the longest of some times.
fn print_percentiles(what: &str, mut times: Vec<Duration>) {
    times.sort_unstable();
    let [median, p99, most] = [50, 99, 100].map(|percent| times[(times.len() * percent).div_ceil(100) - 1]);
    println!("{what:<40} p50 {median:.2?}, p99 {p99:.2?}, at most {most:.2?}, of {}", times.len());
}

/// Prints the median and the range of each series, and its ratio to the first.
pub fn report<const N: usize>(names: [&str; N], runs: &[[Duration; N]]) {
    let series = |index: usize| {
        let mut seconds: Vec<_> = runs.iter().map(|run| run[index].as_secs_f64()).collect();
        seconds.sort_by(f64::total_cmp);
        (seconds[seconds.len() / 2], seconds[0], seconds[seconds.len() - 1])
    };
    for (index, name) in names.into_iter().enumerate() {
        let (median, least, most) = series(index);
        println!("{name:<40} {median:5.1} s ({least:.1} to {most:.1})  {:.1}x", median / series(0).0);
    }
}
