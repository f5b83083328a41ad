//! Why a run stops.

use tracing::warn;

/// Why a run stopped.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A call failed. Another run may get past it.
    #[error("cannot {0}: {1}")]
    Call(String, String),
    /// Something must be put right first.
    #[error("{0}")]
    Blocked(String),
    /// Someone else changed what this run was working on.
    #[error("the cluster keeps changing: {0}")]
    Conflict(String),
}

/// Stops with a list of what is wrong, if anything is.
pub fn refuse(what: &str, faults: &[String]) -> Result<(), Error> {
    const SHOWN: usize = 50;
    if faults.is_empty() {
        return Ok(());
    }
    for fault in faults.iter().skip(SHOWN) {
        warn!("{fault}");
    }
    let more =
        if faults.len() > SHOWN { format!("\n  and {} more, in the log", faults.len() - SHOWN) } else { String::new() };
    Err(Error::Blocked(format!("{what}:\n  {}{more}", faults[..faults.len().min(SHOWN)].join("\n  "))))
}
