//! The configuration, the Deployment and the Service of RADIUS servers. No I/O.

use k8s_openapi::{ByteString, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kaniward_api::{
    names::Map,
    radius::{BundleKind, PORT, RadiusSpec},
    without_nulls,
};
use kaniward_certs::sha256;
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::{children::Credential, inputs::Inputs};
use crate::runtime::Error;

pub const UID_LABEL: &str = "kaniop.rs/radius-uid";
pub const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "kaniop-radius-server");
/// On a pod and on a Secret.
pub const TOKEN_ID: &str = "kaniop.rs/radius-token-id";
/// On a Secret: the value of the annotation for which its token was issued.
pub const ROTATION_REQUEST: &str = "kaniop.rs/radius-rotation-request";
pub const TOKEN_KEY: &str = "auth_token";
pub const CONFIG_FILE: &str = "radius.toml";
pub const CONTAINER: &str = "kanidm-radius";
const PORT_NAME: &str = "radius-auth";
/// The image's `radiusd`. No other user can write the files that it generates at start.
const USER: i64 = 497;
const GROUP: i64 = 496;

pub fn selector(uid: &str) -> Map {
    [("app.kubernetes.io/name", CONTAINER), (UID_LABEL, uid)].map(|(key, value)| (key.into(), value.into())).into()
}

fn metadata(owner: &OwnerReference, name: &str, annotations: &Value) -> Value {
    let mut labels = selector(&owner.uid);
    labels.insert(MANAGED_BY.0.to_owned(), MANAGED_BY.1.to_owned());
    json!({"name": name, "labels": labels, "annotations": annotations, "ownerReferences": [owner]})
}

/// The Secret with the configuration. It is named after its content.
pub fn config(
    owner: &OwnerReference,
    spec: &RadiusSpec,
    inputs: &Inputs,
    credential: &Credential,
) -> Result<Value, Error> {
    let authorization = &spec.authorization;
    let groups =
        authorization.group_vlans.iter().flatten().map(|entry| json!({"spn": entry.group, "vlan": entry.vlan}));
    let clients = spec.clients.iter().zip(&inputs.shared_secrets);
    let clients = clients.map(
        |(client, secret)| json!({"name": client.name, "ipaddr": client.ipaddr, "secret": secret.expose_secret()}),
    );
    let token = credential.token.expose_secret();
    let settings = json!({
        "uri": inputs.origin,
        "auth_token": token,
        "verify_hostnames": true,
        "verify_certificate": true,
        "ca_path": spec.ca_bundle().map(|_| "/data/kanidm-ca.pem"),
        "radius_cert_path": "/data/cert.pem",
        "radius_key_path": "/data/key.pem",
        "radius_ca_path": spec.radius_tls.ca_key.as_ref().map(|_| "/data/ca.pem"),
        "radius_default_vlan": authorization.default_vlan.unwrap_or(1),
        "radius_required_groups": authorization.required_groups,
        "radius_groups": groups.collect::<Vec<_>>(),
        "radius_clients": clients.collect::<Vec<_>>(),
    });
    let text = toml::to_string(&without_nulls(settings))
        .map_err(|error| Error::Precondition(format!("cannot write {CONFIG_FILE}: {error}")))?;
    let name = format!("{}-{:.10}", owner.name, sha256(text.as_bytes()));
    let annotations = json!({TOKEN_ID: credential.token_id, ROTATION_REQUEST: credential.rotation_request});
    Ok(without_nulls(json!({
        "metadata": metadata(owner, &name, &annotations),
        "immutable": true,
        "data": {CONFIG_FILE: ByteString(text.into()), TOKEN_KEY: ByteString(token.into())},
    })))
}

pub fn deployment(owner: &OwnerReference, spec: &RadiusSpec, inputs: &Inputs, config: &str, token_id: &str) -> Value {
    let container = json!({
        "name": CONTAINER,
        "image": inputs.image,
        "ports": [{"name": PORT_NAME, "containerPort": PORT, "protocol": "UDP"}],
        "resources": spec.resources,
        "volumeMounts": [{"name": "radius-data", "mountPath": "/data", "readOnly": true}],
        "readinessProbe": {"exec": {"command": ["/usr/sbin/radiusd", "-C"]}, "periodSeconds": 10, "timeoutSeconds": 5},
        // An EAP login takes several packets, which must all reach the same pod.
        "lifecycle": {"preStop": {"sleep": {"seconds": 10}}},
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    });
    let pod = json!({
        "containers": [container],
        "volumes": [{"name": "radius-data", "projected": {"sources": files(spec, config), "defaultMode": 0o440}}],
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": USER,
            "runAsGroup": GROUP,
            "fsGroup": GROUP,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "imagePullSecrets": spec.image_pull_secrets,
        "nodeSelector": spec.node_selector,
        "affinity": spec.affinity,
        "tolerations": spec.tolerations,
        "topologySpreadConstraints": spec.topology_spread_constraints,
    });
    let annotations = json!({TOKEN_ID: token_id, "kaniop.rs/radius-inputs-digest": inputs.certificates});
    let mut template = json!({"metadata": {"labels": selector(&owner.uid), "annotations": annotations}, "spec": pod});
    spec.pod_metadata.iter().for_each(|metadata| metadata.add_to(&mut template));
    without_nulls(json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": metadata(owner, &owner.name, &Value::Null),
        "spec": {
            "replicas": spec.replicas(),
            "selector": {"matchLabels": selector(&owner.uid)},
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
            // A new token needs a moment to reach every server of the Kanidm.
            "minReadySeconds": 5,
            // An older revision has a token that was revoked.
            "revisionHistoryLimit": 0,
            "template": template,
        },
    }))
}

fn files(spec: &RadiusSpec, config: &str) -> Value {
    let item = |key: &str, path: &str| json!({"key": key, "path": path});
    let tls = &spec.radius_tls;
    let authority = tls.ca_key.as_ref().map(|key| item(key, "ca.pem"));
    let certificates = json!([item(tls.cert_key(), "cert.pem"), item(tls.private_key_key(), "key.pem"), authority]);
    let bundle = spec.ca_bundle().map(|bundle| {
        let source = if bundle.kind == Some(BundleKind::Secret) { "secret" } else { "configMap" };
        json!({source: {"name": bundle.name, "items": [item(&bundle.key, "kanidm-ca.pem")]}})
    });
    json!([
        {"secret": {"name": config, "items": [item(CONFIG_FILE, CONFIG_FILE)]}},
        {"secret": {"name": tls.secret_ref.name, "items": certificates}},
        bundle,
    ])
}

pub fn service(owner: &OwnerReference, spec: &RadiusSpec) -> Value {
    let options = spec.service.clone().unwrap_or_default();
    let port = json!({"name": PORT_NAME, "port": options.port.unwrap_or(PORT), "targetPort": PORT, "protocol": "UDP"});
    without_nulls(json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": metadata(owner, &owner.name, &json!(options.annotations)),
        "spec": {
            "type": options.type_.as_deref().unwrap_or("ClusterIP"),
            "externalTrafficPolicy": options.external_traffic_policy,
            "selector": selector(&owner.uid),
            "ports": [port],
        },
    }))
}
