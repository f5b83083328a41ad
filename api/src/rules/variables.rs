//! The `KANIDM_*` variables of the server. It ignores one that it does not know without a word.

use super::check::Checker;
use crate::{KanidmSpec, Rule, finding::quote, layout::MANAGED_VARIABLES, version::Minor};

const TRUST_EVERY_PROXY: &str = "KANIDM_TRUST_X_FORWARDED_FOR";
const OLD_COLLECTOR: &str = "KANIDM_OTEL_GRPC_URL";
const NEW_COLLECTOR: &str = "KANIDM_OTEL_GRPC_ENDPOINT";
const NEW_COLLECTOR_SINCE: Minor = Minor(1, 11);

/// What every supported version reads, beside the variables that Kaniward controls.
const ALWAYS_READ: [&str; 9] = [
    "KANIDM_BACKUP_COMPRESSION",
    "KANIDM_DB_ARC_SIZE",
    "KANIDM_DB_FS_TYPE",
    "KANIDM_ONLINE_BACKUP_PATH",
    "KANIDM_ONLINE_BACKUP_SCHEDULE",
    "KANIDM_ONLINE_BACKUP_VERSIONS",
    "KANIDM_REPLICATION_TASK_POLL_INTERVAL",
    "KANIDM_TLS_CLIENT_CA",
    TRUST_EVERY_PROXY,
];

/// Warns if the variable called `name` does not do what its author expects.
pub(super) fn check(check: &mut Checker, field: &str, name: &str, spec: &KanidmSpec) {
    let version = Minor::of_image(spec.image());
    let has_trusted_proxies = spec.trusted_proxies.as_ref().is_some_and(|proxies| proxies.https.is_some());
    let (problem, remedy) = if MANAGED_VARIABLES.contains(&name) {
        (format!("Kaniward controls the setting behind {name}"), "Use the field of the spec, if there is one")
    } else if name == TRUST_EVERY_PROXY && has_trusted_proxies {
        (format!("{name} overrides spec.trustedProxies.https, and trusts every source"), "Remove it")
    } else if name.starts_with("KANIDM_") && !is_read(name, version) {
        let reader = version.map_or_else(|| "Kanidm".to_owned(), |version| format!("Kanidm {version}"));
        (format!("{reader} does not read {}", quote(name)), replacement(name))
    } else {
        return;
    };
    check.warn(Rule::ValueIgnored, field, problem, remedy);
}

fn is_read(name: &str, version: Option<Minor>) -> bool {
    match name {
        OLD_COLLECTOR => version.is_none_or(|version| version < NEW_COLLECTOR_SINCE),
        NEW_COLLECTOR => version.is_none_or(|version| version >= NEW_COLLECTOR_SINCE),
        _ => ALWAYS_READ.contains(&name),
    }
}

fn replacement(name: &str) -> &'static str {
    match name {
        OLD_COLLECTOR => "Use KANIDM_OTEL_GRPC_ENDPOINT",
        NEW_COLLECTOR => "Use KANIDM_OTEL_GRPC_URL",
        _ if ["FORWARD", "PROXY", "ADDRESS_INFO"].iter().any(|word| name.contains(word)) => "Use spec.trustedProxies",
        _ if name.contains("BACKUP") => "Use spec.backup",
        _ => "Correct its spelling, or remove it",
    }
}
