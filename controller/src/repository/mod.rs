//! The controllers of KanidmBackupRepositories, KanidmBackupSchedules, and the KanidmBackups that are records.
//!
//! None of them reaches a bucket. Each has Jobs do that, and turns their results into a status. None has a finalizer,
//! since deleting any of these resources erases nothing.

mod check;
mod controller;
mod record;
mod schedule;

use std::sync::Arc;

use crate::kanidm::Context;

/// Runs until it is dropped.
pub async fn run(context: Arc<Context>) {
    tokio::select! {
        () = controller::run::<check::Repositories>(context.clone()) => {}
        () = controller::run::<schedule::Schedules>(context.clone()) => {}
        () = controller::run::<record::Records>(context) => {}
    }
}
