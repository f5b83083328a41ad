//! Reading a request's body within a limit of size, of time, and of memory for all requests together.

use std::time::Duration;

use axum::{
    body::Body,
    http::{Request, StatusCode, Version},
};
use futures::StreamExt;
use tokio::sync::{Semaphore, SemaphorePermit};

/// The API server takes objects of up to 3 MiB, and a review holds two.
const MAX_MIB: usize = 8;
const TIMEOUT: Duration = Duration::from_secs(10);
/// What a connection may buffer without taking from the pool, so that large bodies cannot starve ordinary reviews.
const ALLOWANCE: usize = 64 << 10;

/// The bytes beyond that, which all requests share.
static POOL: Semaphore = Semaphore::const_new((4 * MAX_MIB) << 20);

/// A body, and its share of the pool.
pub struct BufferedBody {
    pub bytes: Vec<u8>,
    share: SemaphorePermit<'static>,
}

pub async fn read(request: Request<Body>) -> Result<BufferedBody, (StatusCode, String)> {
    // One HTTP/2 connection carries up to 16 requests at once, which share its allowance.
    let allowance = if request.version() < Version::HTTP_2 { ALLOWANCE } else { ALLOWANCE / 16 };
    let take = |count: usize| {
        let busy = || (StatusCode::SERVICE_UNAVAILABLE, "too many large requests are under way".to_owned());
        u32::try_from(count).ok().and_then(|count| POOL.try_acquire_many(count).ok()).ok_or_else(busy)
    };
    let too_large = || (StatusCode::PAYLOAD_TOO_LARGE, format!("the body is cut short or over {MAX_MIB} MiB"));
    let collect = async {
        let mut body = BufferedBody { bytes: vec![], share: take(0)? };
        let mut chunks = request.into_body().into_data_stream();
        while let Some(chunk) = chunks.next().await {
            let chunk =
                chunk.ok().filter(|chunk| body.bytes.len() + chunk.len() <= MAX_MIB << 20).ok_or_else(too_large)?;
            let needed = (body.bytes.len() + chunk.len()).saturating_sub(allowance + body.share.num_permits());
            body.share.merge(take(needed)?);
            body.bytes.extend_from_slice(&chunk);
        }
        Ok(body)
    };
    let too_slow = |_| (StatusCode::REQUEST_TIMEOUT, format!("the body did not arrive within {TIMEOUT:?}"));
    tokio::time::timeout(TIMEOUT, collect).await.map_err(too_slow)?
}
