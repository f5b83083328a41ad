//! The webhook's HTTP routes. A request that is not a review gets an HTTP error; a review always gets a verdict.

use std::{fmt::Display, sync::Arc, time::Instant};

use axum::{
    Json, Router,
    body::Body,
    extract::{FromRequest, State},
    http::{StatusCode, header},
    routing::post,
};
use kaniward_api::{Severity, finding::quote};
use kaniward_index::Index;
use kaniward_metrics::METRICS;
use tracing::{Instrument, debug_span, info};

use crate::{
    Policy, body,
    cluster::Cluster,
    mutate::mutate,
    review::{API_VERSION, KIND, Kind, Reply, Request, Review, Verdict},
    validate::validate,
};

/// The uid is limited because the answer repeats it. The API server sends a UUID.
const MAX_UID: usize = 128;

/// What the rules work with. It is shared, since the router copies its state for each request.
struct Hooks<C> {
    cluster: C,
    index: Index,
    policy: Policy,
}

pub fn routes<C: Cluster>(cluster: C, index: Index, policy: Policy) -> Router {
    let mutating = async |State(hooks): State<Arc<Hooks<C>>>, request: Request| {
        answer("mutate", &request, Box::pin(mutate(&request, &hooks.cluster, &hooks.policy))).await
    };
    let validating = async |State(hooks): State<Arc<Hooks<C>>>, request: Request| {
        let Hooks { cluster, index, policy } = &*hooks;
        answer("validate", &request, async { validate(&request, cluster, index, policy).await.into() }).await
    };
    let hooks = Arc::new(Hooks { cluster, index, policy });
    Router::new().route("/validate", post(validating)).route("/mutate", post(mutating)).with_state(hooks)
}

async fn answer(hook: &'static str, request: &Request, decide: impl Future<Output = Verdict>) -> Json<Reply> {
    let Request { uid, operation, namespace, user_info, dry_run, .. } = request;
    let start = Instant::now();
    let kind = request.kind().map_or("unknown", Kind::name);
    let name = request.name();
    let verdict = decide.instrument(debug_span!("admission", hook, kind, ?operation, namespace, name)).await;
    METRICS.admission_duration_seconds.observe(&[("hook", hook)], start.elapsed());

    let [denying, warning] = [Severity::Error, Severity::Warning].map(|severity| verdict.rules(severity));
    for (rules, effect) in [(&denying, "denied"), (&warning, "warned")] {
        for rule in rules {
            METRICS.admission_findings.count(&[("rule", rule), ("verdict", effect)], true);
        }
    }
    let effect = if denying.is_empty() { "allowed" } else { "denied" };
    METRICS.admission_reviews.count(&[("hook", hook), ("kind", kind), ("verdict", effect)], true);
    if !denying.is_empty() {
        info!(
            uid,
            user = user_info.username,
            ?operation,
            kind,
            namespace,
            name,
            dry_run,
            rules = denying.join(","),
            "denied"
        );
    }
    Json(verdict.to_review(uid.clone()))
}

impl<S: Sync> FromRequest<S> for Request {
    type Rejection = (StatusCode, String);

    async fn from_request(http: axum::http::Request<Body>, _: &S) -> Result<Self, Self::Rejection> {
        let content_type = http.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let media_type = content_type.unwrap_or_default().split(';').next().unwrap_or_default().trim();
        if !media_type.eq_ignore_ascii_case("application/json") {
            let message = format!("the content type must be application/json, not {}", quote(media_type));
            return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
        }

        parse(&body::read(http).await?.bytes).map_err(|message| (StatusCode::BAD_REQUEST, message))
    }
}

fn parse(body: &[u8]) -> Result<Request, String> {
    let invalid = |error: &dyn Display| format!("the body is not an {KIND}: {error}");
    // Checking the whole text once is quicker than checking each string in it.
    let text = str::from_utf8(body).map_err(|error| invalid(&error))?;
    let review: Review = serde_json::from_str(text).map_err(|error| invalid(&error))?;
    if review.api_version != API_VERSION || review.kind != KIND {
        return Err(format!(
            "only {API_VERSION} {KIND} is served, not {} {}",
            quote(&review.api_version),
            quote(&review.kind)
        ));
    }
    let request = review.request.ok_or_else(|| format!("the {KIND} has no request"))?;
    if request.uid.len() > MAX_UID {
        return Err(format!("the uid is over {MAX_UID} bytes"));
    }
    Ok(request)
}
