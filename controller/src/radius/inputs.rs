//! What the servers need from other objects. Each is checked first, since a pod would only crash on it.

use k8s_openapi::api::core::v1::Secret;
use kaniward_api::{
    Kanidm,
    finding::quote,
    identity::KanidmKey,
    radius::{BundleKind, RadiusSpec, RadiusTls},
    repository::KeyRef,
    rules::syntax::RADIUS_SHARED_SECRET,
};
use kaniward_certs::{Identity, digest};
use secrecy::{ExposeSecret, SecretString};

use super::Pass;
use crate::{
    kanidm::plan::spec,
    runtime::{ca_bundle, conditions::Blocker, failure::Failure, secrets},
};

pub struct Inputs {
    pub image: String,
    /// The URL of the Kanidm.
    pub origin: String,
    /// One for each client.
    pub shared_secrets: Vec<SecretString>,
    /// A digest of the mounted certificates, which FreeRADIUS reads only at start.
    pub certificates: String,
}

impl Inputs {
    /// `running_image` is the one that the Deployment has now.
    pub async fn read(
        pass: &Pass<'_>,
        spec: &RadiusSpec,
        kanidm: &KanidmKey,
        running_image: Option<&str>,
    ) -> Result<Self, Failure> {
        let object = pass
            .context
            .kanidms(&kanidm.namespace)
            .get(&kanidm.name)
            .await?
            .ok_or_else(|| Blocker::kanidm_missing(kanidm))?;
        let kanidm = spec::typed(&object).map_err(|_| Blocker::kanidm_unavailable(kanidm, "its spec is invalid"))?;
        let image = spec.image.clone().or_else(|| matching_image(&kanidm)).or(running_image.map(str::to_owned));
        let image = image.ok_or_else(|| {
            Blocker::new("ImageRequired", "Set spec.image, since the Kanidm does not run kanidm/server")
        })?;

        let mut certificates = vec![read_tls(pass, &spec.radius_tls).await?];
        if let Some(bundle) = spec.ca_bundle() {
            let kind = bundle.kind.unwrap_or(BundleKind::ConfigMap);
            certificates
                .push(ca_bundle::read(&pass.context.kube, pass.namespace(), kind, &bundle.name, &bundle.key).await?);
        }
        let shared_secrets = read_shared_secrets(pass, spec).await?;
        Ok(Self { image, origin: kanidm.spec.origin(), shared_secrets, certificates: digest(certificates) })
    }
}

/// The official image for the version that the Kanidm runs. A mirror need not have it.
fn matching_image(kanidm: &Kanidm) -> Option<String> {
    let image = kanidm.spec.image();
    let tag = image.strip_prefix("docker.io/").unwrap_or(image).strip_prefix("kanidm/server")?;
    let running = kanidm.status.as_ref().and_then(|status| status.version.as_ref()).map(|version| &*version.image_tag);
    let is_official = kanidm.spec.external.is_none() && (tag.is_empty() || tag.starts_with(':'));
    is_official.then(|| format!("kanidm/radius:{}", running.unwrap_or_else(|| kaniward_api::kanidm::image_tag(image))))
}

async fn read_secret(pass: &Pass<'_>, name: &str) -> Result<Option<Secret>, Failure> {
    Ok(pass.context.kube.namespaced(pass.namespace()).get(name).await?)
}

async fn read_shared_secrets(pass: &Pass<'_>, spec: &RadiusSpec) -> Result<Vec<SecretString>, Failure> {
    let mut shared_secrets = vec![];
    for KeyRef { name, key } in spec.clients.iter().map(|client| &client.shared_secret_ref) {
        let value = secrets::supplied(read_secret(pass, name).await?.as_ref(), key)
            .ok_or_else(|| Blocker::new("SecretMissing", secrets::missing(name, key)))?;
        if !RADIUS_SHARED_SECRET.accepts(value.expose_secret()) {
            let message = format!(
                "Key {} of Secret {} must have 16 to 255 letters, digits, \"-\" and \"_\"",
                quote(key),
                quote(name)
            );
            return Err(Blocker::new("SharedSecretInvalid", message).into());
        }
        shared_secrets.push(value);
    }
    Ok(shared_secrets)
}

/// Returns a digest of the files.
async fn read_tls(pass: &Pass<'_>, tls: &RadiusTls) -> Result<String, Failure> {
    let name = &tls.secret_ref.name;
    let secret = read_secret(pass, name).await?;
    let file = |key| {
        secrets::bytes(secret.as_ref(), key).ok_or_else(|| Blocker::new("SecretMissing", secrets::missing(name, key)))
    };
    let chain = file(tls.cert_key())?;
    let key = file(tls.private_key_key())?;
    let authority = tls.ca_key.as_deref().map(file).transpose()?;
    let invalid = |why: String| Blocker::new("TlsSecretInvalid", format!("Secret {}: {why}", quote(name)));
    let leaf = Identity::from_pem(chain, key).map_err(|error| invalid(error.to_string()))?.leaf;
    if !leaf.is_valid_at(pass.now) {
        return Err(invalid(format!("its certificate is valid from {} to {}", leaf.not_before, leaf.not_after)).into());
    }
    Ok(digest([chain, key].into_iter().chain(authority)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{from_json, kanidm};

    #[test]
    fn only_the_official_server_has_a_default_image_which_follows_the_running_version() {
        for (server, running, expected) in [
            ("kanidm/server:1.11.2", None, Some("kanidm/radius:1.11.2")),
            ("docker.io/kanidm/server:1.12.0", Some("1.11.2"), Some("kanidm/radius:1.11.2")),
            ("mirror.example.com/kanidm/server:1.11.2", None, None),
            ("kanidm/server-patched:1.11.2", None, None),
            ("kanidm/server@sha256:12", None, None),
        ] {
            let mut kanidm = kanidm(json!({}));
            kanidm.spec.image = Some(server.to_owned());
            kanidm.status = running.map(|tag| from_json(json!({"version": {"imageTag": tag}})));
            assert_eq!(matching_image(&kanidm).as_deref(), expected, "{server}");
        }
    }
}
