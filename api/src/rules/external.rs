//! A Kanidm whose server runs elsewhere.

use serde_json::json;
use url::Url;

use super::{checker::Checker, syntax};
use crate::{KanidmSpec, Rule, finding::quote, kanidm::External, without_nulls};

/// The fields that mean something without servers of ours, beside the namespace selectors.
const FIELDS: [&str; 4] = ["domain", "origin", "external", "identityPolicy"];

pub(super) fn check(check: &mut Checker, spec: &KanidmSpec, external: &External) {
    let is_plain =
        |url: Url| url.scheme() == "https" && url.as_str() == format!("{}/", url.origin().ascii_serialization());
    if !Url::parse(&external.url).is_ok_and(is_plain) {
        let problem = format!("{} is not a server's URL", quote(&external.url));
        check.deny(Rule::ExternalInvalid, "spec.external.url", problem, "Use https://, a host and an optional port");
    }
    check.syntax("spec.external.tokenSecretRef.name", &external.token_secret_ref.name, syntax::OBJECT_NAME);
    let authority = external.ca_secret_ref.as_ref().map(|secret| &secret.name);
    check.syntax("spec.external.caSecretRef.name", authority, syntax::OBJECT_NAME);
    for (field, selector) in spec.namespace_selectors() {
        check.selector(field, selector);
    }
    check.selector("spec.radiusServerNamespaceSelector", spec.radius_server_namespace_selector.as_ref());
    let written = without_nulls(json!(spec));
    let fields = written.as_object().into_iter().flat_map(|fields| fields.keys());
    for field in fields.filter(|field| !FIELDS.contains(&field.as_str()) && !field.ends_with("NamespaceSelector")) {
        let problem = "it is about servers that Kaniward runs, and spec.external says that there are none";
        check.deny(Rule::ExternalInvalid, &format!("spec.{field}"), problem, "Remove one of the two");
    }
}
