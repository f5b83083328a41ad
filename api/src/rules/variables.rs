//! The `KANIDM_*` variables of the server. Kanidm silently ignores one that it does not know, so we warn.

use super::checker::Checker;
use crate::{
    KanidmSpec, Rule,
    finding::quote,
    layout::MANAGED_VARIABLES,
    version::{Minor, OTEL_ENDPOINT_VARIABLE_SINCE},
};

const TRUST_EVERY_PROXY: &str = "KANIDM_TRUST_X_FORWARDED_FOR";
const OTEL_URL: &str = "KANIDM_OTEL_GRPC_URL";
const OTEL_ENDPOINT: &str = "KANIDM_OTEL_GRPC_ENDPOINT";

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
        OTEL_URL => version.is_none_or(|version| version < OTEL_ENDPOINT_VARIABLE_SINCE),
        OTEL_ENDPOINT => version.is_none_or(|version| version >= OTEL_ENDPOINT_VARIABLE_SINCE),
        _ => ALWAYS_READ.contains(&name),
    }
}

fn replacement(name: &str) -> &'static str {
    match name {
        OTEL_URL => "Use KANIDM_OTEL_GRPC_ENDPOINT",
        OTEL_ENDPOINT => "Use KANIDM_OTEL_GRPC_URL",
        _ if ["FORWARD", "PROXY", "ADDRESS_INFO"].iter().any(|word| name.contains(word)) => "Use spec.trustedProxies",
        _ if name.contains("BACKUP") => "Use spec.backup",
        _ => "Correct its spelling, or remove it",
    }
}
