//! The validating hook: choosing the rules for a request by its kind and operation.

use kaniward_api::{
    Finding, Findings, GROUP, KanidmSpec, Rule,
    annotations::{self, REINITIALIZE},
    decode,
    finding::excuse_existing,
    identity::Target,
    rules::{
        check_fields, check_kanidm, check_radius, check_radius_transition, check_repository, check_scale,
        check_schedule, check_transition, check_version, markers::check_markers,
    },
    tenancy,
    version::Minor,
};
use kaniward_index::Index;
use kube::api::ObjectMeta;
use serde::de::DeserializeOwned;

use crate::{
    Policy, argo, backup,
    cluster::Cluster,
    deletion, identity, references,
    review::{Kind, Operation, Request},
};

pub async fn validate(request: &Request, cluster: &impl Cluster, index: &Index, policy: &Policy) -> Findings {
    let kind = match request.kind() {
        Ok(Kind::Identity(kind)) => return identity::validate(request, kind, index, policy),
        Ok(kind) => kind,
        Err(unknown) => return vec![unknown],
    };
    let mut findings = request.excuse_stored_fields(check_fields(kind.name(), &request.object));
    // It is boxed so that the many reviews of identities do not each make room for that of a Kanidm.
    let outcome = Box::pin(dispatch(request, kind, cluster, index, policy)).await;
    findings.extend(outcome.unwrap_or_else(|finding| vec![finding]));
    findings
}

async fn dispatch(
    request: &Request,
    kind: Kind,
    cluster: &impl Cluster,
    index: &Index,
    policy: &Policy,
) -> Result<Findings, Finding> {
    if kind == Kind::Crd && request.subject()["spec"]["group"] != GROUP {
        return Ok(vec![]);
    }
    let meta: ObjectMeta = decode(request.subject(), "metadata")?;
    if kind == Kind::Application {
        return Ok(argo::validate(request, cluster, policy).await);
    }
    match request.operation {
        Operation::Delete if policy.delete_guard => {
            Ok(Vec::from_iter(deletion::guard(request, kind, &meta, cluster).await))
        }
        Operation::Delete | Operation::Connect => Ok(vec![]),
        Operation::Create | Operation::Update if kind == Kind::Scale => validate_scale(request, cluster).await,
        Operation::Create | Operation::Update => {
            let old_meta = decode(&request.old_object, "metadata").unwrap_or_default();
            let mut findings = excuse_existing(check_markers(&meta), check_markers(&old_meta));
            match kind {
                Kind::Kanidm => findings.extend(validate_kanidm(request, &meta, cluster).await),
                Kind::Backup | Kind::Restore => findings.extend(backup::validate(request, kind, &meta, cluster).await?),
                Kind::Repository => findings.extend(validate_spec(request, check_repository)),
                Kind::Schedule => findings.extend(validate_spec(request, check_schedule)),
                Kind::Radius => findings.extend(validate_radius(request, index)),
                _ => {}
            }
            Ok(findings)
        }
    }
}

/// For a kind whose rules need only its spec. What it refers to may be applied later.
fn validate_spec<S: DeserializeOwned>(request: &Request, rules: impl Fn(&S) -> Findings) -> Findings {
    let old = decode(&request.old_object, "spec").map(|old| rules(&old)).unwrap_or_default();
    let new = request.excuse_unchanged(decode(&request.object, "spec"));
    new.map_or_else(|finding| vec![finding], |spec| excuse_existing(rules(&spec), old))
}

fn validate_radius(request: &Request, index: &Index) -> Findings {
    let namespace = &request.namespace;
    let spec = &request.object["spec"];
    let mut findings = validate_spec(request, |spec| check_radius(request.name(), spec));
    findings.extend(check_radius_transition(namespace, &request.old_object["spec"], spec));
    let kanidm = Target::of(namespace, request.name(), spec).kanidm;
    if index.admits_radius(namespace, &kanidm) == Some(false) {
        let finding = tenancy::not_selected_by(tenancy::RADIUS, namespace, &kanidm);
        let is_new = request.operation == Operation::Create;
        findings.push(if is_new { request.warn_if_dry_run(finding) } else { finding.into_warning() });
    }
    findings
}

async fn validate_kanidm(request: &Request, meta: &ObjectMeta, cluster: &impl Cluster) -> Findings {
    let spec = match decode_spec(request) {
        Ok(spec) => spec,
        Err(finding) => return vec![finding],
    };
    let old: Option<KanidmSpec> = decode(&request.old_object, "spec").ok();
    let running = request.old_object["status"]["version"]["server"].as_str().and_then(Minor::parse);
    let faults = |spec: &KanidmSpec| {
        check_kanidm(request.name(), spec).into_iter().chain(check_version(running, spec)).collect()
    };

    let mut findings = excuse_existing(faults(&spec), old.as_ref().map(faults).unwrap_or_default());
    findings.extend(old.as_ref().and_then(|old| check_join(request, meta, old, &spec)));
    findings.extend(check_transition(&request.old_object["spec"], &spec));
    if findings.iter().any(|finding| finding.rule == Rule::DomainChanged) {
        // Advice to move the origin along would lead the wrong way.
        findings.retain(|finding| finding.rule != Rule::OriginInvalid);
    }
    let (peers, admin, snapshot) = tokio::join!(
        references::check_peer_certificates(request, &spec, old.as_ref(), cluster),
        references::check_admin_secret(request, meta, cluster),
        backup::check_snapshot(request, &spec, old.as_ref(), cluster),
    );
    findings.extend(peers.into_iter().chain(admin).chain(snapshot));
    findings
}

/// The request has only the count, so the rules get the stored Kanidm with that count in it.
async fn validate_scale(request: &Request, cluster: &impl Cluster) -> Result<Findings, Finding> {
    let stored = cluster.kanidm(&request.namespace, request.name()).await;
    let Some(stored) = stored.map_err(|unreadable| unreadable.finding("spec.replicas", "the Kanidm"))? else {
        return Ok(vec![]);
    };
    let old: KanidmSpec = decode(&stored, "spec")?;
    // A Scale object omits a count of zero.
    let replicas: Option<i32> = decode(&request.object["spec"], "replicas")?;
    let new = KanidmSpec { replicas: Some(replicas.unwrap_or(0)), ..old.clone() };
    let mut findings = excuse_existing(check_kanidm(request.name(), &new), check_kanidm(request.name(), &old));
    findings.retain(Finding::is_error);
    findings.extend(check_scale(&new));
    Ok(findings)
}

/// Warns when a running cluster gets a peer to join. It is not denied, since the peer may have this very domain.
fn check_join(request: &Request, meta: &ObjectMeta, old: &KanidmSpec, new: &KanidmSpec) -> Option<Finding> {
    let pin = request.old_object["status"]["domainUuid"].as_str()?;
    let is_new = new.upstream().is_some() && old.upstream().is_none();
    (is_new && annotations::get(meta, REINITIALIZE) != Some(pin)).then(|| {
        let problem = "this cluster already has a domain, which automaticRefresh never replaces";
        Finding::warning(Rule::JoinNeedsReinitialize, "spec.externalReplicationNodes", problem)
            .remedy(format!("To give it up for the peer's, add the annotation {REINITIALIZE}: {pin}"))
    })
}

pub fn decode_spec(request: &Request) -> Result<KanidmSpec, Finding> {
    request.excuse_unchanged(decode(&request.object, "spec"))
}
