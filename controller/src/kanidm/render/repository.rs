//! The pods that reach a repository. Kaniward itself never does: it has neither their identities nor their network.

use std::collections::BTreeSet;

use kaniward_api::{
    Kanidm,
    layout::{CA_BUNDLE_FILE, Paths, SERVER_CONTAINER},
    repository::{RepositorySpec, Role},
    task::{RepositoryTask, Work},
    without_nulls,
};
use serde_json::{Value, json};

use super::{
    job::{JOB_FOR, Mount, append, job_of, job_spec, mount, task_argument},
    pod::pod_spec,
};
use crate::runtime::Settings;

/// The user of Kaniward's image.
const USER: i64 = 65534;
/// Beyond any work, and within the day for which a payload may lack its manifest.
const JOB_LIFETIME_SECONDS: i64 = 12 * 60 * 60;

/// Which of a repository's Secrets a pod gets, beside those of the writer and the reader.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// No other.
    Answer,
    /// The key for new backups.
    Write,
    /// That, and the deleter's credentials.
    Prune,
    /// Every key.
    Decrypt,
}

impl Access {
    fn roles(self) -> impl Iterator<Item = Role> {
        Role::ALL.into_iter().filter(move |role| *role != Role::Deleter || self == Self::Prune)
    }
}

/// A repository as a task names it, without what is only for the pod.
pub fn for_task(repository: &RepositorySpec) -> RepositorySpec {
    RepositorySpec { env: None, image_pull_secrets: None, pod_metadata: None, ..repository.clone() }
}

fn argument(repository: &RepositorySpec, work: &Work) -> String {
    task_argument(&RepositoryTask { repository: for_task(repository), work: work.clone() })
}

/// The spec of a Job that works on a repository. Only one that needs Kanidm's program runs in its image.
pub fn job(settings: &Settings, repository: &RepositorySpec, kanidm: Option<&Kanidm>, work: &Work) -> Value {
    let mounts = [Mount::scratch()].into_iter().chain(kanidm.map(Mount::operator_identity));
    let mut job = if let (Work::Drill { .. } | Work::Bootstrap(_), Some(kanidm)) = (work, kanidm) {
        let mut job =
            job_spec(kanidm, settings, &["agent", "repository", &argument(repository, work)], mounts.collect());
        grant(&mut job["template"], repository, Access::Decrypt);
        job
    } else {
        let mut template = pod_template(settings, repository, kanidm, work);
        mount(&mut template["spec"], mounts);
        job_of(template)
    };
    job["activeDeadlineSeconds"] = json!(JOB_LIFETIME_SECONDS);
    job
}

/// A pod in Kaniward's own image. If it works for a Kanidm, it may run where that one's servers may.
pub fn pod_template(settings: &Settings, repository: &RepositorySpec, kanidm: Option<&Kanidm>, work: &Work) -> Value {
    // The program and its buffers, and 8 MiB for each part under way.
    let memory = format!("{}Mi", 128 + 8 * repository.concurrent_parts());
    let container = json!({
        "name": SERVER_CONTAINER,
        "image": settings.agent_image,
        "imagePullPolicy": settings.agent_image_pull_policy,
        "args": ["agent", "repository", argument(repository, work)],
        "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"memory": memory}},
        "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    });
    let has_assigned_user =
        settings.platform_assigns_users || kanidm.is_some_and(|kanidm| kanidm.spec.has_assigned_user());
    let user = (!has_assigned_user).then_some(USER);
    let mut template = json!({"spec": {
        "containers": [container],
        "securityContext": {"runAsNonRoot": true, "runAsUser": user, "fsGroup": user, "seccompProfile": {"type": "RuntimeDefault"}},
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
    }});
    if let Some(kanidm) = kanidm {
        let servers = pod_spec(kanidm, &kanidm.spec.replica_groups.first().cloned().unwrap_or_default(), "", None);
        for field in ["imagePullSecrets", "nodeSelector", "tolerations", "dnsPolicy", "dnsConfig", "hostAliases"] {
            template["spec"][field] = servers[field].clone();
        }
        template["metadata"]["labels"][JOB_FOR] = json!(kanidm.names().0);
        kanidm.spec.job_pod_metadata().inspect(|metadata| metadata.add_to(&mut template));
    }
    let access = match work {
        Work::Answer(_) => Access::Answer,
        Work::Check | Work::BackUp { .. } => Access::Prune,
        Work::Verify(_) | Work::Drill { .. } | Work::Bootstrap(_) => Access::Decrypt,
    };
    grant(&mut template, repository, access);
    without_nulls(template)
}

/// Gives a pod template what it takes to reach a repository.
///
/// Every Secret is optional, so that the pod starts and can say which one is missing.
pub fn grant(template: &mut Value, repository: &RepositorySpec, access: Access) {
    let paths = Paths::under("/");
    let mut secrets: BTreeSet<_> = access.roles().filter_map(|role| repository.credentials_secret(role)).collect();
    secrets.extend(repository.key_secret().filter(|_| access != Access::Answer));
    secrets.extend(repository.decryption_secrets().filter(|_| access == Access::Decrypt));
    let secret = |name| Mount(paths.repository_secret(name), json!({"secret": {"secretName": name, "optional": true}}));
    let mut mounts: Vec<_> = secrets.into_iter().map(secret).collect();
    if let Some(ca) = repository.ca_bundle() {
        let items = [json!({"key": ca.key, "path": CA_BUNDLE_FILE})];
        mounts.push(Mount(
            paths.repository_ca(),
            json!({"configMap": {"name": ca.name, "optional": true, "items": items}}),
        ));
    }
    let token = |role: Role| {
        let audience = repository.workload_identity(role)?.audience.as_ref()?;
        Some(
            json!({"serviceAccountToken": {"audience": audience, "expirationSeconds": 3600, "path": role.to_string()}}),
        )
    };
    let tokens: Vec<_> = access.roles().filter_map(token).collect();
    if !tokens.is_empty() {
        mounts.push(Mount(paths.repository_tokens(), json!({"projected": {"sources": tokens}})));
    }

    let identity = access.roles().find_map(|role| repository.workload_identity(role));
    if identity.is_some() && repository.azure.is_some() {
        template["metadata"]["labels"]["azure.workload.identity/use"] = json!("true");
    }
    repository.pod_metadata.iter().for_each(|metadata| metadata.add_to(template));
    let pod = &mut template["spec"];
    if let Some(account) = identity.and_then(|identity| identity.service_account_name.as_ref()) {
        pod["serviceAccountName"] = json!(account);
    }
    mount(pod, mounts);
    if let Some(variables) = repository.env.as_ref().filter(|variables| !variables.is_empty()) {
        pod["containers"][0]["env"] = json!(variables);
    }
    for secret in repository.image_pull_secrets.iter().flatten().map(|secret| json!(secret)) {
        if pod["imagePullSecrets"].as_array().is_none_or(|all| !all.contains(&secret)) {
            append(&mut pod["imagePullSecrets"], [secret]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::from_json;

    #[test]
    fn a_pod_gets_only_the_secrets_that_its_work_needs() {
        let secret = |name| json!({"secretRef": {"name": name}});
        let repository = from_json(json!({
            "authentication": {"writer": secret("put"), "reader": secret("get"), "deleter": secret("prune")},
            "encryption": {"mode": "clientSide", "keyRef": {"name": "key"}, "decryptionKeyRefs": [{"name": "old"}]},
        }));
        for (access, expected) in [
            (Access::Answer, "get put"),
            (Access::Write, "get key put"),
            (Access::Prune, "get key prune put"),
            (Access::Decrypt, "get key old put"),
        ] {
            let mut template = json!({"spec": {"containers": [{}]}});
            grant(&mut template, &repository, access);
            let volumes = template["spec"]["volumes"].as_array().unwrap().iter();
            assert_eq!(
                volumes.map(|volume| volume["secret"]["secretName"].as_str().unwrap()).collect::<Vec<_>>().join(" "),
                expected
            );
        }
    }

    #[test]
    fn a_dollar_sign_in_a_task_reaches_the_agent_as_it_was() {
        let argument = task_argument(&"$(HOME)$$");
        assert!(!argument.contains('$'));
        assert_eq!(serde_json::from_str::<String>(&argument).unwrap(), "$(HOME)$$");
    }
}
