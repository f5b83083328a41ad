//! Requests to Kanidm, counted, timed and traced.

use std::time::Instant;

use kaniward_metrics::METRICS;
use reqwest::{RequestBuilder, Response};
use tracing::{Instrument, debug_span};

use crate::{Error, http};

/// The rest of a path has the names of entries, which must not become labels.
const RESOURCES: [&str; 10] =
    ["auth", "credential", "domain", "group", "oauth2", "person", "raw", "recycle_bin", "self", "service_account"];
const METHODS: [&str; 5] = ["GET", "POST", "PUT", "PATCH", "DELETE"];

fn among(known: &[&'static str], text: Option<&str>) -> &'static str {
    known.iter().copied().find(|each| Some(*each) == text).unwrap_or("other")
}

pub async fn send(request: RequestBuilder) -> Result<Response, Error> {
    let (client, request) = request.build_split();
    let request = request?;
    let resource = among(&RESOURCES, request.url().path().split('/').nth(2));
    let operation = among(&METHODS, Some(request.method().as_str()));
    let start = Instant::now();
    let span = debug_span!("kanidm", resource, operation);
    let reply = http::send(RequestBuilder::from_parts(client, request)).instrument(span).await;

    let outcome = match &reply {
        Ok(_) => "success",
        Err(Error::Status { status: ..500, .. }) => "refused",
        Err(_) => "error",
    };
    let labels = [("resource", resource), ("operation", operation), ("outcome", outcome)];
    METRICS.kanidm_sdk_calls.count(&labels, true);
    METRICS.kanidm_sdk_call_duration_seconds.observe(&labels[..2], start.elapsed());
    reply
}
