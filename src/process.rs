//! What both programs need in order to run: threads, and an end on a signal.

use std::io;

use tokio::{
    runtime::{Builder, Runtime},
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;

/// A thread for each core of a large node would cost memory and gain nothing, so there are at most `max_threads`.
pub fn runtime(max_threads: usize) -> io::Result<Runtime> {
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(max_threads));
    Builder::new_multi_thread().worker_threads(threads).enable_all().build()
}

/// Runs `program`, and asks it to stop on SIGTERM or SIGINT.
pub async fn until_signalled<F>(program: impl FnOnce(CancellationToken) -> F) -> anyhow::Result<()>
where
    F: Future<Output = anyhow::Result<()>>,
{
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let stop = CancellationToken::new();
    let mut program = std::pin::pin!(program(stop.clone()));
    tokio::select! {
        result = &mut program => return result,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    stop.cancel();
    program.await
}
