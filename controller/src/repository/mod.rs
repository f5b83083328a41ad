//! The controllers of KanidmBackupRepositories, KanidmBackupSchedules, and the KanidmBackups that are records.
//!
//! None of them reaches a bucket. Each has Jobs do that, and turns their results into a status. None has a finalizer,
//! since deleting any of these resources erases nothing.

mod check;
mod record;
mod schedule;

use std::sync::Arc;

use crate::{kanidm::Context, polling};

/// Runs until it is dropped.
pub async fn run(context: Arc<Context>) {
    tokio::select! {
        () = polling::run::<check::Repositories>(context.clone()) => {}
        () = polling::run::<schedule::Schedules>(context.clone()) => {}
        () = polling::run::<record::Records>(context) => {}
    }
}
