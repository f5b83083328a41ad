//! The Secrets that applying the input would bring about.

use std::collections::HashMap;

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kaniward_api::decode;
use serde_json::Value;

use crate::manifest::Manifest;

#[derive(Clone)]
pub enum Source {
    Plain(Box<Secret>),
    /// Another controller makes it, or it is encrypted, so its content cannot be seen.
    Generated,
}

/// By namespace and name.
pub fn all_in(manifests: &[Manifest<'_>]) -> HashMap<(String, String), Source> {
    let entry = |manifest: &Manifest<'_>| {
        let named = |pointer| Some(manifest.text(pointer)).filter(|name| !name.is_empty()).unwrap_or(manifest.name());
        let (name, source) = match (manifest.group(), manifest.kind()) {
            ("", "Secret") if manifest.object["sops"].is_null() => (manifest.name(), plain(&manifest.object)),
            ("external-secrets.io", "ExternalSecret") => (named("/spec/target/name"), Source::Generated),
            ("", "Secret") | ("bitnami.com", "SealedSecret") => (manifest.name(), Source::Generated),
            ("cert-manager.io", "Certificate") => (manifest.text("/spec/secretName"), Source::Generated),
            _ => return None,
        };
        Some(((manifest.namespace().to_owned(), name.to_owned()), source))
    };
    manifests.iter().filter_map(entry).collect()
}

/// A value that cannot be decoded is empty.
fn plain(object: &Value) -> Source {
    let entries = |field: &str| object[field].as_object().into_iter().flatten();
    let encoded =
        entries("data").map(|(key, value)| (key.clone(), serde_json::from_value(value.clone()).unwrap_or_default()));
    let texts =
        entries("stringData").map(|(key, value)| (key.clone(), ByteString(value.as_str().unwrap_or_default().into())));
    let metadata = decode(object, "metadata").unwrap_or_default();
    Source::Plain(Box::new(Secret { metadata, data: Some(encoded.chain(texts).collect()), ..Secret::default() }))
}
