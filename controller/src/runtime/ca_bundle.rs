//! Reading the CAs that a user has put into a ConfigMap or a Secret.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kaniward_api::{finding::quote, radius::BundleKind};
use kaniward_certs::Certificate;

use super::{conditions::Blocker, failure::Failure, kube::Kube, secrets};

/// The PEM text under a key, once it is known to have a certificate.
pub async fn read(kube: &Kube, namespace: &str, kind: BundleKind, name: &str, key: &str) -> Result<String, Failure> {
    let text = match kind {
        BundleKind::Secret => secrets::text(kube.namespaced::<Secret>(namespace).get(name).await?.as_ref(), key),
        BundleKind::ConfigMap => {
            kube.namespaced::<ConfigMap>(namespace).get(name).await?.and_then(|map| map.data?.remove(key))
        }
    };
    let has_certificate = |text: &String| Certificate::all_from_pem(text.as_bytes()).is_ok_and(|all| !all.is_empty());
    text.filter(has_certificate).ok_or_else(|| {
        let message = format!("Waiting for {kind:?} {} to have PEM certificates under {}", quote(name), quote(key));
        Blocker::new("CaBundleMissing", message).into()
    })
}
