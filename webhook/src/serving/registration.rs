//! The caBundle of our two webhook configurations.

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{Stream, StreamExt, stream};
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use kaniward_certs::Certificate;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, PatchParams},
};
use serde_json::{Value, json};
use tracing::info;

use super::trigger;

pub struct Registration {
    name: String,
    apis: [Api<DynamicObject>; 2],
}

/// Both configurations as they were read. Either may be absent.
pub struct Hooks([Option<DynamicObject>; 2]);

impl Hooks {
    /// The CAs that every hook trusts, or nothing if there is no hook.
    pub fn published(&self) -> Option<Vec<Certificate>> {
        let parse = |hook: &Value| {
            let pem = BASE64_STANDARD.decode(bundle_of(hook)).unwrap_or_default();
            Certificate::all_from_pem(&pem).unwrap_or_default()
        };
        self.0.iter().flatten().flat_map(hooks_of).map(parse).reduce(|mut common, next| {
            common.retain(|certificate| next.contains(certificate));
            common
        })
    }
}

impl Registration {
    pub fn new(client: &Client, name: &str) -> Self {
        let kinds = [
            ApiResource::erase::<ValidatingWebhookConfiguration>(&()),
            ApiResource::erase::<MutatingWebhookConfiguration>(&()),
        ];
        Self { name: name.to_owned(), apis: kinds.map(|kind| Api::all_with(client.clone(), &kind)) }
    }

    pub fn changes(&self) -> impl Stream<Item = ()> + Unpin + use<> {
        let [validating, mutating] = self.apis.clone();
        stream::select(
            trigger::changes("ValidatingWebhookConfiguration", validating, &self.name).boxed(),
            trigger::changes("MutatingWebhookConfiguration", mutating, &self.name).boxed(),
        )
    }

    pub async fn read(&self) -> kube::Result<Hooks> {
        let [validating, mutating] = &self.apis;
        Ok(Hooks(tokio::try_join!(validating.get_opt(&self.name), mutating.get_opt(&self.name))?.into()))
    }

    /// Gives every hook this bundle, unless its configuration has changed since it was read.
    pub async fn inject(&self, hooks: &mut Hooks, bundle: &str) -> kube::Result<()> {
        let bundle = BASE64_STANDARD.encode(bundle);
        for (api, configuration) in self.apis.iter().zip(&mut hooks.0) {
            let Some(configuration) = configuration else {
                continue;
            };
            let outdated = hooks_of(configuration).filter(|hook| bundle_of(hook) != bundle);
            let changes: Vec<_> =
                outdated.map(|hook| json!({"name": hook["name"], "clientConfig": {"caBundle": bundle}})).collect();
            if !changes.is_empty() {
                let patch = json!({
                    "metadata": {"resourceVersion": configuration.metadata.resource_version},
                    "webhooks": changes,
                });
                let params = PatchParams { field_manager: Some("kaniward".to_owned()), ..PatchParams::default() };
                *configuration = api.patch(&self.name, &params, &kube::api::Patch::Strategic(patch)).await?;
                info!(name = self.name, "injected the caBundle");
            }
        }
        Ok(())
    }
}

fn hooks_of(configuration: &DynamicObject) -> impl Iterator<Item = &Value> {
    configuration.data["webhooks"].as_array().into_iter().flatten()
}

fn bundle_of(hook: &Value) -> &str {
    hook["clientConfig"]["caBundle"].as_str().unwrap_or_default()
}
