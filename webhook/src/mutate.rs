//! Values that are filled in once and then carried over. No default lands inside a spec's list.

use json_patch::Patch;
use kaniward_api::{
    Finding,
    annotations::{self, BOOKKEEPING, RECORDED_IMAGE, RECORDED_SECURITY_CONTEXT},
    decode,
    identity::{self, Spec},
    kanidm::{DEFAULT_IMAGE, default_origin},
    names::FINALIZER,
    rules::is_domain,
    without_nulls,
};
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use crate::{
    Policy,
    cluster::Cluster,
    references,
    review::{Kind, Operation, Request, Verdict},
    validate::decode_spec,
};

/// The user and group that Kanidm's own documentation suggests.
const KANIDM_ID: i64 = 389;

pub async fn mutate(request: &Request, cluster: &impl Cluster, policy: &Policy) -> Verdict {
    let kind = match (request.kind(), request.operation) {
        (Ok(Kind::Kanidm), Operation::Create | Operation::Update) => None,
        (Ok(Kind::Identity(kind)), Operation::Create | Operation::Update) => Some(kind),
        (Ok(_), _) => return Verdict::default(),
        (Err(unknown), _) => return vec![unknown].into(),
    };
    let meta: ObjectMeta = match decode(&request.object, "metadata") {
        Ok(meta) => meta,
        Err(error) => return vec![error.into()].into(),
    };
    let mut object = request.object.clone();
    // A spec that does not decode is denied here, with a 403. Schema validation comes next and would answer 422, on
    // which a forced apply deletes the object.
    let outcome = match kind {
        Some(kind) => request.excuse_unchanged(Spec::decode(kind, &object)).map(drop),
        None => complete_kanidm(request, &meta, &mut object, cluster, policy).await,
    };
    // Only a replace with a plain manifest has no uid, and it drops our metadata by accident. In any other update, a
    // removal is deliberate.
    if request.operation == Operation::Update && meta.uid.is_none() {
        let finalizer = kind.map_or(FINALIZER, identity::Kind::finalizer);
        keep_bookkeeping(&mut object["metadata"], &request.old_object["metadata"], finalizer);
        // `spec.replicas` is kept too: `kubectl scale` set it, so no manifest has it.
        if let Some(spec) = object.get_mut("spec") {
            fill(spec, "replicas", &request.old_object["spec"]["replicas"]);
        }
    }
    let patch: Patch = json_patch::diff(&request.object, &object);
    Verdict { findings: Vec::from_iter(outcome.err()), patch }
}

async fn complete_kanidm(
    request: &Request,
    meta: &ObjectMeta,
    object: &mut Value,
    cluster: &impl Cluster,
    policy: &Policy,
) -> Result<(), Finding> {
    if decode_spec(request)?.external.is_some() {
        return Ok(());
    }
    if request.operation == Operation::Update {
        forget_unusable_origin(&mut object["spec"], &request.old_object["spec"]);
        complete(&mut object["spec"], &stored_values(&request.old_object));
        return Ok(());
    }
    let adopted = adopted_secret(request, meta, cluster).await;
    complete(&mut object["spec"], &first_values(&adopted.clone().ok().flatten().unwrap_or_default(), policy));
    adopted.map(drop)
}

async fn adopted_secret(
    request: &Request,
    meta: &ObjectMeta,
    cluster: &impl Cluster,
) -> Result<Option<ObjectMeta>, Finding> {
    if !annotations::is_true(meta, annotations::ADOPT_ADMIN_SECRET)
        && annotations::get(meta, annotations::INSTANCE_ID).is_none()
    {
        return Ok(None);
    }
    let secret = references::admin_secret(request, cluster).await?.map(|secret| secret.metadata);
    Ok(secret.filter(|secret| annotations::may_use_admin_secret(meta, secret)))
}

/// The values that an update carries over. A Kanidm that was stored without admission has no image, so it gets the one
/// that it runs rather than a newer default.
fn stored_values(stored: &Value) -> Value {
    let mut spec = stored["spec"].clone();
    let running = stored["status"]["version"]["imageTag"].as_str().map(|tag| format!("kanidm/server:{tag}"));
    fill(&mut spec, "image", &json!(running));
    spec
}

/// An origin that was filled in from a domain with which Kanidm cannot start must not block the domain's correction.
fn forget_unusable_origin(spec: &mut Value, stored: &Value) {
    let Some(old) = stored["domain"].as_str().filter(|old| !is_domain(old) && stored["origin"] == default_origin(old))
    else {
        return;
    };
    let is_carried_over = spec["origin"].is_null() || spec["origin"] == stored["origin"];
    let corrected = spec["domain"].as_str().filter(|new| is_domain(new) && !old.ends_with(&format!(".{new}")));
    if let Some(origin) = corrected.filter(|_| is_carried_over).map(default_origin) {
        spec["origin"] = json!(origin);
    }
}

/// The values for a new Kanidm: those that its kept volumes were last opened with, or else this release's defaults.
fn first_values(adopted: &ObjectMeta, policy: &Policy) -> Value {
    let recorded =
        annotations::get(adopted, RECORDED_SECURITY_CONTEXT).and_then(|json| serde_json::from_str(json).ok());
    let id = (!policy.platform_assigns_users).then_some(KANIDM_ID);
    let restricted = || {
        without_nulls(json!({
            "runAsNonRoot": true,
            "runAsUser": id,
            "runAsGroup": id,
            "fsGroup": id,
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        }))
    };
    json!({
        "image": annotations::get(adopted, RECORDED_IMAGE),
        "securityContext": recorded.filter(Value::is_object).unwrap_or_else(restricted),
    })
}

/// Fills what `spec` omits from `earlier`. A Kanidm that ran without a security context keeps none.
fn complete(spec: &mut Value, earlier: &Value) {
    for field in ["image", "origin", "securityContext"] {
        fill(spec, field, &earlier[field]);
    }
    fill(spec, "image", &json!(DEFAULT_IMAGE));
    if let Some(origin) = spec["domain"].as_str().filter(|domain| is_domain(domain)).map(default_origin) {
        fill(spec, "origin", &json!(origin));
    }
}

fn keep_bookkeeping(meta: &mut Value, stored: &Value, finalizer: &str) {
    for key in BOOKKEEPING {
        let value = &stored["annotations"][key];
        if !value.is_null() {
            fill(meta, "annotations", &json!({}));
            meta.get_mut("annotations").into_iter().for_each(|annotations| fill(annotations, key, value));
        }
    }
    let holds = |meta: &Value| meta["finalizers"].as_array().is_some_and(|list| list.contains(&json!(finalizer)));
    if holds(stored) && !holds(meta) {
        fill(meta, "finalizers", &json!([]));
        if let Some(Value::Array(finalizers)) = meta.get_mut("finalizers") {
            finalizers.push(json!(finalizer));
        }
    }
}

fn fill(object: &mut Value, field: &str, value: &Value) {
    if let Value::Object(fields) = object
        && fields.get(field).is_none_or(Value::is_null)
        && !value.is_null()
    {
        fields.insert(field.to_owned(), value.clone());
    }
}
