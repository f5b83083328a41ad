//! What the supervisor last published. The probes and the routes answer from it, so a slow order never blocks them.

use std::{sync::Arc, time::Duration};

use kaniward_client::agent::{REVISION, Report};
use kaniward_server::Health;
use rustls::ServerConfig;
use tokio::time::Instant;

/// A server that once answered and has been silent this long is hung. A first start has no limit,
/// since a migration must not be cut short.
const HUNG_AFTER: Duration = Duration::from_mins(2);

#[derive(Clone)]
pub struct View {
    pub report: Report,
    /// The agent's own listener.
    pub tls: Option<Arc<ServerConfig>>,
    /// When the server last answered, if it has since it started.
    pub last_answer: Option<Instant>,
}

impl View {
    pub fn unready(reason: &str) -> Self {
        let report = Report { unready: Some(reason.to_owned()), revision: REVISION, ..Report::default() };
        Self { report, tls: None, last_answer: None }
    }

    pub fn readiness(&self) -> Health {
        self.report.unready.clone().map_or(Ok(()), Err)
    }

    pub fn liveness(&self) -> Health {
        match self.last_answer {
            Some(last) if last.elapsed() > HUNG_AFTER => Err("the server has stopped answering".to_owned()),
            _ => Ok(()),
        }
    }
}
