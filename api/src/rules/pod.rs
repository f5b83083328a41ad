//! Pod-level settings that the API server would refuse in the StatefulSet or its pods.

use k8s_openapi::api::core::v1::{Affinity, Toleration, TopologySpreadConstraint};

use super::{
    checker::{Checker, NOT_NEGATIVE, POSITIVE, each},
    syntax,
};
use crate::{KanidmSpec, Rule, names::Map};

pub(super) fn check(check: &mut Checker, spec: &KanidmSpec) {
    check.range("spec.minReadySeconds", spec.min_ready_seconds, NOT_NEGATIVE);
    check.syntax("spec.runtimeClassName", &spec.runtime_class_name, syntax::OBJECT_NAME);
    for (field, secret) in each("spec.imagePullSecrets", &spec.image_pull_secrets) {
        check.syntax(&format!("{field}.name"), &secret.name, syntax::OBJECT_NAME);
    }
    check.pod_metadata("spec.podMetadata", spec.pod_metadata.as_ref());
    check.pod_metadata("spec.jobPodMetadata", spec.job_pod_metadata.as_ref());
    check_network(check, spec);

    if let Some(context) = &spec.security_context {
        let ids =
            [("runAsUser", context.run_as_user), ("runAsGroup", context.run_as_group), ("fsGroup", context.fs_group)];
        for (name, id) in ids {
            check.range(&format!("spec.securityContext.{name}"), id, NOT_NEGATIVE);
        }
        if context.run_as_non_root == Some(true) && context.run_as_user == Some(0) {
            let problem = "user 0 contradicts runAsNonRoot, so the pod would not start";
            check.invalid("spec.securityContext.runAsUser", problem, "Choose another user, or set runAsNonRoot: false");
        }
    }

    for (field, group) in each("spec.replicaGroups", [&spec.replica_groups]) {
        check_placement(
            check,
            &field,
            group.node_selector.as_ref(),
            group.affinity.as_ref(),
            group.tolerations.as_ref(),
        );
        check_spread(check, &field, group.topology_spread_constraints.as_ref());
    }
}

pub(super) fn check_spread(check: &mut Checker, field: &str, constraints: Option<&Vec<TopologySpreadConstraint>>) {
    for (field, spread) in each(&format!("{field}.topologySpreadConstraints"), constraints) {
        let at = |name: &str| format!("{field}.{name}");
        check.range(&at("maxSkew"), Some(spread.max_skew), POSITIVE);
        check.syntax(&at("topologyKey"), &spread.topology_key, syntax::METADATA_KEY);
        check.one_of(&at("whenUnsatisfiable"), &spread.when_unsatisfiable, &["DoNotSchedule", "ScheduleAnyway"]);
        check.selector(&at("labelSelector"), spread.label_selector.as_ref());
    }
}

fn check_network(check: &mut Checker, spec: &KanidmSpec) {
    check.one_of("spec.dnsPolicy", &spec.dns_policy, &["ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"]);
    let servers = spec.dns_config.as_ref().and_then(|config| config.nameservers.as_ref());
    if spec.dns_policy.as_deref() == Some("None") && servers.is_none_or(Vec::is_empty) {
        check.invalid("spec.dnsConfig.nameservers", "dnsPolicy None needs a name server", "List one");
    }
    for (field, server) in each("spec.dnsConfig.nameservers", servers) {
        check.syntax(&field, server, syntax::IP_ADDRESS);
    }
    for (field, alias) in each("spec.hostAliases", &spec.host_aliases) {
        check.syntax(&format!("{field}.ip"), &alias.ip, syntax::IP_ADDRESS);
        for (field, host) in each(&format!("{field}.hostnames"), &alias.hostnames) {
            check.syntax(&field, host, syntax::DNS_NAME);
        }
    }
    if spec.host_network == Some(true) {
        let problem = "it only sets the DNS policy, and the pod stays off the host's network";
        check.warn(Rule::ValueIgnored, "spec.hostNetwork", problem, "Use service.type to expose Kanidm");
    }
}

pub(super) fn check_placement(
    check: &mut Checker,
    field: &str,
    node_selector: Option<&Map>,
    affinity: Option<&Affinity>,
    tolerations: Option<&Vec<Toleration>>,
) {
    check.labels(&format!("{field}.nodeSelector"), node_selector);
    if let Some(affinity) = affinity {
        check_affinity(check, &format!("{field}.affinity"), affinity);
    }
    for (field, toleration) in each(&format!("{field}.tolerations"), tolerations) {
        let at = |name: &str| format!("{field}.{name}");
        let key = toleration.key.as_ref().filter(|key| !key.is_empty());
        let exists = toleration.operator.as_deref() == Some("Exists");
        check.syntax(&at("key"), key, syntax::METADATA_KEY);
        check.one_of(&at("operator"), &toleration.operator, &["", "Equal", "Exists", "Gt", "Lt"]);
        check.one_of(&at("effect"), &toleration.effect, &["", "NoSchedule", "PreferNoSchedule", "NoExecute"]);
        if key.is_none() && !exists {
            check.invalid(&at("operator"), "a toleration without a key needs Exists", "Set it, or add a key");
        }
        if exists && toleration.value.as_ref().is_some_and(|value| !value.is_empty()) {
            check.invalid(&at("value"), "Exists takes no value", "Remove it, or use Equal");
        }
    }
}

fn check_affinity(check: &mut Checker, field: &str, affinity: &Affinity) {
    const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
    const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

    if let Some(nodes) = &affinity.node_affinity {
        let preferred = &nodes.preferred_during_scheduling_ignored_during_execution;
        for (field, term) in each(&format!("{field}.nodeAffinity.{PREFERRED}"), preferred) {
            check.range(&format!("{field}.weight"), Some(term.weight), 1..=100);
        }
    }
    let together = affinity.pod_affinity.iter().map(|pods| {
        let required = &pods.required_during_scheduling_ignored_during_execution;
        ("podAffinity", required, &pods.preferred_during_scheduling_ignored_during_execution)
    });
    let apart = affinity.pod_anti_affinity.iter().map(|pods| {
        let required = &pods.required_during_scheduling_ignored_during_execution;
        ("podAntiAffinity", required, &pods.preferred_during_scheduling_ignored_during_execution)
    });
    for (name, required, preferred) in together.chain(apart) {
        let mut terms: Vec<_> = each(&format!("{field}.{name}.{REQUIRED}"), required).collect();
        for (field, term) in each(&format!("{field}.{name}.{PREFERRED}"), preferred) {
            check.range(&format!("{field}.weight"), Some(term.weight), 1..=100);
            terms.push((format!("{field}.podAffinityTerm"), &term.pod_affinity_term));
        }
        for (field, term) in terms {
            check.syntax(&format!("{field}.topologyKey"), &term.topology_key, syntax::METADATA_KEY);
            check.selector(&format!("{field}.labelSelector"), term.label_selector.as_ref());
        }
    }
}
