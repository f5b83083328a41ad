//! Telling an operation from a copy of it, which comes back from a cluster backup without its status and must not run.
//!
//! An annotation survives such a backup, so each operation notes in one that it has run. No I/O.

use kaniward_api::{
    annotations::RUN,
    backup::{Export, Run, VELERO_LABEL, is_copy},
};

use super::state::Operation;

/// The value that the annotation should get, unless it has that. `export` is what a completed backup wrote.
pub fn run_to_note(operation: &Operation, export: Option<Export>) -> Option<Run> {
    let stored = Run::of(&operation.object.metadata);
    let run = match (is_copy(&operation.object.metadata), export) {
        (true, None) => return None,
        // It keeps the uid of the original, and so stays a copy.
        (true, export) => Run { export, ..stored.clone().unwrap_or_default() },
        (false, export) => Run { export, uid: operation.uid().to_owned() },
    };
    (stored.as_ref() != Some(&run)).then_some(run)
}

/// What to tell a user who did mean to run it.
pub fn remedy() -> String {
    format!("To run it, create it anew without the label {VELERO_LABEL} and the annotation {RUN}")
}
