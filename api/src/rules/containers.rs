//! Containers, and the images, variables, volumes and resources that they use.

use k8s_openapi::api::core::v1::{Container, EnvVar, ResourceRequirements, VolumeMount};

use super::{
    checker::{Checker, PORTS, each},
    syntax, variables,
};
use crate::{KanidmSpec, Rule, finding::quote, layout, quantity};

const PULL_POLICIES: [&str; 3] = ["Always", "IfNotPresent", "Never"];

pub(super) fn check(check: &mut Checker, spec: &KanidmSpec) {
    check.syntax("spec.image", &spec.image, syntax::IMAGE);
    check.one_of("spec.imagePullPolicy", &spec.image_pull_policy, &PULL_POLICIES);
    check_variables(check, "spec.env", spec.env.as_ref(), spec, true);
    for (field, group) in each("spec.replicaGroups", [&spec.replica_groups]) {
        check_resources(check, &format!("{field}.resources"), group.resources.as_ref());
    }

    let volumes = || each("spec.volumes", &spec.volumes).map(|(field, volume)| (format!("{field}.name"), &volume.name));
    check.unique(volumes());
    for (field, name) in volumes() {
        check.syntax(&field, name, syntax::DNS_LABEL);
        if is_our_volume(name) {
            check.invalid(&field, format!("Kaniward adds a volume called {}", quote(name)), "Choose another name");
        }
    }
    check_mounts(check, "spec.volumeMounts", spec.volume_mounts.as_ref(), spec, true);

    let main = || each("spec.containers", &spec.containers);
    let init = || each("spec.initContainers", &spec.init_containers);
    check.unique(main().chain(init()).map(|(field, container)| (format!("{field}.name"), &container.name)));
    for (field, container) in main() {
        check_container(check, &field, container, spec, layout::SERVER_CONTAINER);
    }
    for (field, container) in init() {
        if layout::is_kaniops_init_container(&container.name) {
            check.warn(Rule::ValueIgnored, &field, "it overrides a container that only Kaniop has", "Remove it");
        } else {
            check_container(check, &field, container, spec, layout::AGENT_CONTAINER);
        }
    }
}

/// Checks one container of a list. One that is called `ours` is a patch on Kaniward's container of that name.
fn check_container(check: &mut Checker, field: &str, container: &Container, spec: &KanidmSpec, ours: &str) {
    let at = |name: &str| format!("{field}.{name}");
    let is_patch = container.name == ours;
    let is_server = is_patch && ours == layout::SERVER_CONTAINER;

    check.syntax(&at("name"), &container.name, syntax::DNS_LABEL);
    if !is_patch && [layout::SERVER_CONTAINER, layout::AGENT_CONTAINER].contains(&container.name.as_str()) {
        check.invalid(
            &at("name"),
            format!("Kaniward adds a container called {}", quote(&container.name)),
            "Choose another name",
        );
    }
    if !is_patch && container.image.is_none() {
        check.invalid(&at("image"), format!("container {} has no image", quote(&container.name)), "Name one");
    }
    check.syntax(&at("image"), &container.image, syntax::IMAGE);
    check.one_of(&at("imagePullPolicy"), &container.image_pull_policy, &PULL_POLICIES);
    check_variables(check, &at("env"), container.env.as_ref(), spec, is_server);
    check_resources(check, &at("resources"), container.resources.as_ref());
    check_mounts(check, &at("volumeMounts"), container.volume_mounts.as_ref(), spec, is_server);
    for (field, port) in each(&at("ports"), &container.ports) {
        check.range(&format!("{field}.containerPort"), Some(port.container_port), PORTS);
        check.syntax(&format!("{field}.name"), &port.name, syntax::PORT_NAME);
    }

    if is_patch && (container.command.is_some() || container.args.is_some()) {
        check.warn(
            Rule::ValueIgnored,
            &at("command"),
            "this container always runs Kaniward's agent",
            "Remove command and args",
        );
    }
    let probes = [
        ("readinessProbe", &container.readiness_probe),
        ("livenessProbe", &container.liveness_probe),
        ("startupProbe", &container.startup_probe),
    ];
    for (name, probe) in probes {
        let Some(probe) = probe.as_ref().filter(|_| is_server) else {
            continue;
        };
        if probe.http_get.is_some() || probe.exec.is_some() || probe.tcp_socket.is_some() || probe.grpc.is_some() {
            check.warn(Rule::ValueIgnored, &at(name), "the agent answers the probes", "Set only the probe's timing");
        }
    }
}

fn check_variables(check: &mut Checker, field: &str, env: Option<&Vec<EnvVar>>, spec: &KanidmSpec, for_server: bool) {
    for (field, variable) in each(field, env) {
        check.syntax(&format!("{field}.name"), &variable.name, syntax::VARIABLE_NAME);
        if variable.value_from.is_some() && variable.value.as_ref().is_some_and(|value| !value.is_empty()) {
            check.invalid(&field, format!("{} has both value and valueFrom", quote(&variable.name)), "Keep one");
        }
        if for_server {
            variables::check(check, &field, &variable.name, spec);
        }
    }
}

fn check_mounts(
    check: &mut Checker,
    field: &str,
    mounts: Option<&Vec<VolumeMount>>,
    spec: &KanidmSpec,
    for_server: bool,
) {
    check.unique(each(field, mounts).map(|(field, mount)| (format!("{field}.mountPath"), &mount.mount_path)));
    for (field, mount) in each(field, mounts) {
        if !is_our_volume(&mount.name) && !spec.volumes.iter().flatten().any(|volume| volume.name == mount.name) {
            check.invalid(
                &format!("{field}.name"),
                format!("there is no volume {}", quote(&mount.name)),
                "Add it to spec.volumes",
            );
        }
        let path = mount.mount_path.trim_end_matches('/');
        let hides_ours = layout::MOUNTS.iter().any(|&(volume, ours)| ours == path && volume != mount.name);
        if mount.mount_path.is_empty() || (for_server && hides_ours) {
            let problem = format!("{} is not a free path", quote(&mount.mount_path));
            check.invalid(&format!("{field}.mountPath"), problem, "Choose one that Kaniward does not mount");
        }
    }
}

pub(super) fn check_resources(check: &mut Checker, field: &str, resources: Option<&ResourceRequirements>) {
    let Some(ResourceRequirements { requests, limits, .. }) = resources else {
        return;
    };
    for (name, limit) in limits.iter().flatten() {
        check.quantity(&format!("{field}.limits.{name}"), limit);
    }
    for (name, request) in requests.iter().flatten() {
        let field = format!("{field}.requests.{name}");
        check.quantity(&field, request);
        if let Some(limit) = limits.as_ref().and_then(|limits| limits.get(name))
            && quantity::exceeds(request, limit)
        {
            check.invalid(
                &field,
                format!("{} is above the limit {}", request.0, limit.0),
                "Lower it, or raise the limit",
            );
        }
    }
}

fn is_our_volume(name: &str) -> bool {
    layout::MOUNTS.iter().any(|(volume, _)| *volume == name)
}
