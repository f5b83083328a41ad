//! The user's TLS Secret, and whether the servers and their clients can use what is in it.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kaniward_api::{Kanidm, finding::quote};
use kaniward_certs::{Certificate, Identity, digest};
use url::Url;

use crate::runtime::{conditions::Blocker, secrets};

pub const CERTIFICATE_EXPIRED: &str = "TlsCertificateExpired";
pub const WRONG_HOST: &str = "TlsCertificateWrongHost";

/// What is in the TLS Secret.
pub struct TlsSecret {
    /// What the agents should find mounted.
    pub digest: Option<String>,
    pub fault: Option<Blocker>,
    pub leaf: Option<Certificate>,
    /// The CA that issued it, if the Secret says.
    pub authority: Option<String>,
    /// The certificate and its chain, as PEM.
    pub chain: Option<String>,
}

impl TlsSecret {
    pub fn read(name: &str, secret: Option<&Secret>, now: Timestamp) -> Self {
        let pair = secrets::bytes(secret, "tls.crt").zip(secrets::bytes(secret, "tls.key"));
        let name = quote(name);
        let identity = pair.map(|(chain, key)| Identity::from_pem(chain, key));
        let fault = match &identity {
            None if secret.is_none() => Some(Blocker::new("TlsSecretMissing", format!("Secret {name} does not exist"))),
            None => Some(Blocker::new("TlsSecretInvalid", format!("Secret {name} lacks tls.crt or tls.key"))),
            Some(Err(error)) => Some(Blocker::new("TlsSecretInvalid", format!("Secret {name}: {error}"))),
            Some(Ok(identity)) => (identity.leaf.not_after <= now).then(|| {
                Blocker::new(
                    CERTIFICATE_EXPIRED,
                    format!("The certificate in Secret {name} expired at {}", identity.leaf.not_after),
                )
            }),
        };
        Self {
            digest: pair.map(|(chain, key)| digest([chain, key])),
            fault,
            leaf: identity.and_then(|identity| Some(identity.ok()?.leaf)),
            authority: secrets::text(secret, "ca.crt"),
            chain: secrets::text(secret, "tls.crt"),
        }
    }

    /// That clients would refuse the certificate for its hosts. The servers work with it all the same.
    pub fn wrong_host(&self, kanidm: &Kanidm) -> Option<Blocker> {
        wrong_host(&self.leaf.as_ref()?.hosts, kanidm)
    }
}

fn wrong_host(hosts: &[String], kanidm: &Kanidm) -> Option<Blocker> {
    let origin = Url::parse(&kanidm.spec.origin()).ok()?;
    let public = origin.host_str()?.trim_matches(['[', ']']);
    let is_right = |host: &String| covers(host, public) || is_for_proxy(host, kanidm);
    let found = if hosts.is_empty() { "no host".to_owned() } else { hosts.join(", ") };
    let message =
        format!("The certificate in Secret {} is for {found}, not {public}", quote(&kanidm.tls_secret_name()));
    (!hosts.iter().any(is_right)).then(|| Blocker::new(WRONG_HOST, message))
}

/// A proxy that shows clients another certificate may know the servers by another name.
fn is_for_proxy(host: &str, kanidm: &Kanidm) -> bool {
    let spec = &kanidm.spec;
    let shown_by_ingress = spec
        .ingress
        .as_ref()
        .map(|ingress| ingress.tls_secret_name.clone().unwrap_or_else(|| kanidm.names().default_tls_secret()));
    if shown_by_ingress == Some(kanidm.tls_secret_name()) {
        return false;
    }
    let policy = spec.gateway.as_ref().and_then(|gateway| gateway.backend_tls_policy.as_ref());
    let backend = policy.map(|policy| policy.validation.hostname.as_ref().unwrap_or(&spec.domain));
    let service = format!("{}.{}.svc", kanidm.names().0, kanidm.metadata.namespace.as_deref().unwrap_or_default());
    backend.is_some_and(|backend| covers(host, backend)) || host == service || host.starts_with(&format!("{service}."))
}

/// A wildcard stands for exactly one label.
fn covers(pattern: &str, host: &str) -> bool {
    match pattern.strip_prefix("*.") {
        Some(parent) => host.split_once('.').is_some_and(|(_, rest)| rest == parent),
        None => pattern == host,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn verdict(host: &str, more: &Value) -> Option<String> {
        let mut spec = json!({"domain": "idm.example.com", "replicaGroups": []});
        json_patch::merge(&mut spec, more);
        let mut kanidm = Kanidm::new("idm", serde_json::from_value(spec).unwrap());
        kanidm.metadata.namespace = Some("auth".to_owned());
        wrong_host(&[host.to_owned()], &kanidm).map(|blocker| blocker.message)
    }

    #[test]
    fn a_certificate_must_be_for_the_host_that_clients_or_their_proxy_ask_for() {
        let plain = json!({});
        let message = "The certificate in Secret \"idm-tls\" is for other.example.org, not idm.example.com";
        assert_eq!(verdict("other.example.org", &plain).as_deref(), Some(message));

        let policy = json!({"validation": {"hostname": "backend.internal"}});
        let gateway = json!({"gateway": {"parentRefs": [], "backendTlsPolicy": policy}});
        let cases = [
            ("idm.example.com", &plain, true),
            ("*.example.com", &plain, true),
            ("*.com", &plain, false),
            ("*.idm.example.com", &plain, false),
            ("idm.example.com", &json!({"origin": "https://login.idm.example.com:8443"}), false),
            ("backend.internal", &gateway, true),
            (
                "idm.auth.svc.cluster.local",
                &json!({"ingress": {"tlsSecretName": "public"}, "tlsSecretName": "own"}),
                true,
            ),
            ("idm.auth.svc.cluster.local", &json!({"ingress": {}}), false),
        ];
        for (host, spec, is_right) in cases {
            assert_eq!(verdict(host, spec).is_none(), is_right, "{host} {spec}");
        }
    }
}
