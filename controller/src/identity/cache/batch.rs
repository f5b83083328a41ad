//! Turning requests that arrive while one is under way into a single one.

use std::sync::Mutex;

use tokio::sync::{self, oneshot};

use crate::runtime::locked;

/// Nobody waits for a batch to fill: the next caller to get the lock sends all that has queued meanwhile.
pub struct Batch<T, R> {
    queue: Mutex<Vec<(T, oneshot::Sender<R>)>>,
    sending: sync::Mutex<()>,
}

impl<T, R> Default for Batch<T, R> {
    fn default() -> Self {
        Self { queue: Mutex::default(), sending: sync::Mutex::default() }
    }
}

impl<T, R> Batch<T, R> {
    /// `run` must return a result for each item, in order. Nothing if whoever took the item was cancelled.
    pub async fn submit<F: Future<Output = Vec<R>>>(&self, item: T, run: impl FnOnce(Vec<T>) -> F) -> Option<R> {
        let (sender, mut receiver) = oneshot::channel();
        locked(&self.queue).push((item, sender));
        let _sending = tokio::select! {
            biased;
            result = &mut receiver => return result.ok(),
            guard = self.sending.lock() => guard,
        };
        // On another thread, the result may have come between those two polls.
        if let Ok(result) = receiver.try_recv() {
            return Some(result);
        }
        let (items, senders): (Vec<_>, Vec<_>) = std::mem::take(&mut *locked(&self.queue)).into_iter().unzip();
        // It is boxed so that the hundreds of callers who only wait do not each hold room for it.
        let results = Box::pin(run(items)).await;
        for (sender, result) in senders.into_iter().zip(results) {
            sender.send(result).ok();
        }
        receiver.try_recv().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn what_queues_behind_a_request_goes_in_one_and_each_gets_its_own_result() {
        let batch = Batch::default();
        let run = async |items: Vec<usize>| {
            tokio::task::yield_now().await;
            items.iter().map(|item| (*item, items.len())).collect()
        };
        let results = futures::future::join_all((0..4).map(|item| batch.submit(item, run))).await;
        assert_eq!(results, [(0, 1), (1, 3), (2, 3), (3, 3)].map(Some));
    }
}
