//! What `kaniward` and `kaniward-agent` both need in order to run: logs, threads, and an end on a signal or a panic.

mod logs;

use std::io;

use tokio::{
    runtime::{Builder, Runtime},
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;

pub use logs::{LogFormat, LogOptions, is_coloured};

/// Makes any panic end the process. A panic in a spawned task would otherwise leave it Ready without that task.
pub fn exit_on_panic() {
    const EX_SOFTWARE: i32 = 70;
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(EX_SOFTWARE);
    }));
}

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
