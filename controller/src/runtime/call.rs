//! The deadline on every call to the API server.

use std::time::Duration;

use super::error::Error;

/// Longer than the API server waits for a webhook, so that its own message gets through.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);

/// Runs one call with a deadline.
pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    match tokio::time::timeout(CALL_TIMEOUT, request).await {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(kube::Error::Api(status))) => Err(Error::Rejected(status)),
        Ok(Err(error)) => Err(Error::Unreachable(error.to_string())),
        Err(elapsed) => Err(Error::Unreachable(elapsed.to_string())),
    }
}
