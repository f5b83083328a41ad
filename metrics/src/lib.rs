//! What Kaniward exports to Prometheus. Names are public interface, and `docs/monitoring.md` describes them.
//!
//! A label's values come from the code, or name a Kanidm, one of its servers or its certificate's host. None comes
//! from a request.

use std::{
    fmt::Display,
    sync::LazyLock,
    time::{Duration, Instant},
};

use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

/// The media type of [`render`].
pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The buckets of every duration, in seconds. They span a review that is answered from memory and a search of a whole
/// directory.
const BUCKETS: [f64; 12] = [0.0001, 0.0005, 0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0];

type Labels = Vec<(&'static str, String)>;
type Counters = Family<Labels, Counter>;
type Durations = Family<Labels, Histogram, fn() -> Histogram>;
type Gauges = Family<Labels, Gauge>;

fn owned(labels: &[(&'static str, &str)]) -> Labels {
    labels.iter().map(|(key, value)| (*key, (*value).to_owned())).collect()
}

/// Makes a family without series. `Default` would do, except that a histogram needs its buckets.
trait Empty {
    fn empty() -> Self;
}

impl Empty for Counters {
    fn empty() -> Self {
        Self::default()
    }
}

impl Empty for Gauges {
    fn empty() -> Self {
        Self::default()
    }
}

impl Empty for Durations {
    fn empty() -> Self {
        Self::new_with_constructor(|| Histogram::new(BUCKETS))
    }
}

macro_rules! metrics {
    ($($name:ident: $type:ty = $help:literal,)*) => {
        /// Every metric. A field's name is the metric's, without `kaniop_` and a counter's `_total`.
        pub struct Metrics {
            $(#[doc = $help] pub $name: Metric<$type>,)*
        }

        /// The metrics of this process.
        pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics { $($name: Metric(Empty::empty()),)* });

        /// The name of each, without the suffix of a counter or of a histogram's parts.
        pub const NAMES: &[&str] = &[$(concat!("kaniop_", stringify!($name)),)*];

        static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
            let mut registry = Registry::with_prefix("kaniop");
            $(registry.register(stringify!($name), $help, METRICS.$name.0.clone());)*
            registry
        });
    };
}

metrics! {
    admission_reviews: Counters = "Reviews that were answered",
    admission_findings: Counters = "Reviews in which a rule denied or warned",
    admission_duration_seconds: Durations = "How long a review took to judge",
    webhook_certificate_expiry_timestamp_seconds: Gauges = "When this replica's serving certificate expires",
    leader: Gauges = "Whether this replica runs the controllers",
    reconcile_operations: Counters = "Reconciles that have ended",
    reconcile_failures: Counters = "Reconciles that ended in an error and will be tried again",
    reconcile_duration_seconds: Durations = "How long a reconcile took",
    watch_errors: Counters = "Failures to list or watch a kind of object",
    kanidm_sdk_calls: Counters = "Requests to Kanidm's API",
    kanidm_sdk_call_duration_seconds: Durations = "How long Kanidm took to answer",
    reverted_grants: Counters = "Changes that took back access which someone had granted directly in Kanidm",
    kanidm_backup_outcomes: Counters = "KanidmBackups that have ended",
    kanidm_restore_outcomes: Counters = "KanidmRestores that have ended",
    kanidm_ready: Gauges = "Whether a Kanidm is Ready",
    directory_synced: Gauges = "Whether a Kanidm's identities can be compared with their entries",
    deletions_held: Gauges = "Whether a Kanidm's brake keeps entries whose resources were deleted",
    replica_ready: Gauges = "Whether a server serves clients",
    replica_lag_seconds: Gauges = "How long a member has been out of step with its peers",
    replica_disk_available_bytes: Gauges = "The room that is left on a server's data volume",
    replica_disk_capacity_bytes: Gauges = "The size of a server's data volume",
    replica_disk_low: Gauges = "Whether a server's data volume will soon have no room for a copy of its database",
    replica_certificate_expiry_timestamp_seconds: Gauges = "When a server's replication certificate expires",
    tls_certificate_expiry_timestamp_seconds: Gauges = "When the certificate that clients see expires",
    tls_certificate_wrong_host: Gauges = "The host that the certificate is for, if that is not the Kanidm's",
    backup_last_success_timestamp_seconds: Gauges = "When the newest good scheduled backup was made",
    backup_repository_not_ready: Gauges = "Whether a KanidmBackupRepository has not passed its check",
    backup_schedule_last_success_timestamp_seconds: Gauges = "When a KanidmBackupSchedule's last good backup or drill was",
    backup_schedule_due_timestamp_seconds: Gauges = "When the one after that should have started",
}

/// One metric, with a series for each set of labels.
pub struct Metric<F>(F);

impl Metric<Counters> {
    /// Counts one. With `false` it only creates the series at zero, because Prometheus's `rate` misses the first
    /// increase of a series that was absent.
    pub fn count(&self, labels: &[(&'static str, &str)], has_happened: bool) {
        self.0.get_or_create(&owned(labels)).inc_by(has_happened.into());
    }
}

impl Metric<Durations> {
    /// Records one.
    pub fn observe(&self, labels: &[(&'static str, &str)], duration: Duration) {
        self.0.get_or_create(&owned(labels)).observe(duration.as_secs_f64());
    }
}

impl Metric<Gauges> {
    /// Sets a series that has no labels, for the life of the process.
    pub fn set(&self, value: i64) {
        self.0.get_or_create(&vec![]).set(value);
    }

    /// A value for [`Readings::publish`].
    pub fn reading(&'static self, labels: &[(&'static str, &str)], value: i64) -> Reading {
        Reading { family: &self.0, labels: owned(labels), value }
    }
}

/// The value of one series.
pub struct Reading {
    family: &'static Gauges,
    labels: Labels,
    value: i64,
}

/// Series that are removed when this is dropped, so that none outlives its server or this replica's leadership.
#[derive(Default)]
pub struct Readings(Vec<Reading>);

impl Readings {
    /// Sets these series, and removes those of the last call that are not among them.
    pub fn publish(&mut self, readings: Vec<Reading>) {
        for Reading { family, labels, value } in &readings {
            family.get_or_create(labels).set(*value);
        }
        for old in std::mem::replace(&mut self.0, readings) {
            if !self.0.iter().any(|new| std::ptr::eq(new.family, old.family) && new.labels == old.labels) {
                old.family.remove(&old.labels);
            }
        }
    }
}

impl Drop for Readings {
    fn drop(&mut self) {
        self.publish(vec![]);
    }
}

/// Runs one reconcile, and records how it went.
pub async fn reconcile<T, E>(controller: &'static str, work: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    let start = Instant::now();
    let labels = [("controller", controller)];
    let outcome = work.await;
    METRICS.reconcile_duration_seconds.observe(&labels, start.elapsed());
    METRICS.reconcile_operations.count(&labels, true);
    METRICS.reconcile_failures.count(&labels, outcome.is_err());
    outcome
}

/// Logs and counts the failure of a watch.
pub fn watch_failed(kind: &str, error: &dyn Display) {
    tracing::warn!(%error, kind, "cannot watch");
    METRICS.watch_errors.count(&[("kind", kind)], true);
}

/// Every series, as OpenMetrics text.
pub fn render() -> String {
    let mut text = String::new();
    encode(&mut text, &REGISTRY).map(|()| text).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_series_lasts_until_it_is_left_out_or_its_owner_goes() {
        let lag = |pod, value| METRICS.replica_lag_seconds.reading(&[("pod", pod)], value);
        let series = || render().lines().filter(|line| line.contains("{pod=")).collect::<Vec<_>>().join("\n");
        let mut readings = Readings::default();
        readings.publish(vec![lag("a", 1), lag("b", 2)]);
        readings.publish(vec![lag("b", 7)]);
        assert_eq!(series(), r#"kaniop_replica_lag_seconds{pod="b"} 7"#);
        drop(readings);
        assert_eq!(series(), "");
    }
}
