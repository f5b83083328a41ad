//! Calling the agents of a Kanidm's servers from a Job.

use std::{fs, time::Duration};

use kaniward_api::layout::{AGENT_CA_FILE, OPERATOR_IDENTITY_FILE, Paths};
use kaniward_certs::{Certificate, Identity};
use kaniward_client::{Error, agent::Agent};
use tokio::{net::lookup_host, time::sleep};
use tracing::info;

/// With the pause, these attempts last long enough for a server's pod to be replaced.
const ATTEMPTS: u32 = 30;
const PAUSE: Duration = Duration::from_secs(2);

/// Hands a file to the agent that is to restore it.
pub async fn stage(paths: &Paths, address: &str, file: &[u8]) -> Result<(), String> {
    let staged = with_retries(async || connect(paths, address).await?.stage(file.to_vec()).await).await;
    staged.map_err(|error| format!("cannot send it to {address}: {error}"))
}

/// Tries again while an agent does not answer, or its server is between two runs.
pub async fn with_retries<T>(call: impl AsyncFn() -> Result<T, Error>) -> Result<T, Error> {
    for _ in 1..ATTEMPTS {
        match call().await {
            Err(error @ (Error::Transport(_) | Error::Status { status: 409 | 503, .. })) => {
                info!(%error, "trying again");
            }
            outcome => return outcome,
        }
        sleep(PAUSE).await;
    }
    call().await
}

pub async fn connect(paths: &Paths, address: &str) -> Result<Agent, Error> {
    let unreachable = |error: std::io::Error| Error::Transport(error.to_string());
    let read = |name: &str| fs::read(paths.inbox.join(name)).map_err(unreachable);
    let operator = read(OPERATOR_IDENTITY_FILE)?;
    let authorities = Certificate::all_from_pem(&read(AGENT_CA_FILE)?)?;
    let found = lookup_host(address).await.map_err(unreachable)?.next().ok_or(Error::Unexpected("a lookup"))?;
    Agent::new(found, &Identity::from_pem(&operator, &operator)?, &authorities)
}
