//! Turning requests that arrive while one is under way into a single one.

use std::sync::Mutex;

use tokio::sync::{
    self,
    oneshot::{self, error::TryRecvError},
};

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
    pub async fn submit<F: Future<Output = Vec<R>>>(&self, item: T, run: impl Fn(Vec<T>) -> F) -> Option<R> {
        self.submit_paced(item, usize::MAX, async || (), run).await
    }

    /// The same, but each request first waits for `rest`, and has at most the `size` oldest items.
    pub async fn submit_paced<G, F>(
        &self,
        item: T,
        size: usize,
        rest: impl Fn() -> G,
        run: impl Fn(Vec<T>) -> F,
    ) -> Option<R>
    where
        G: Future<Output = ()>,
        F: Future<Output = Vec<R>>,
    {
        let (sender, mut receiver) = oneshot::channel();
        locked(&self.queue).push((item, sender));
        let _sending = tokio::select! {
            biased;
            result = &mut receiver => return result.ok(),
            guard = self.sending.lock() => guard,
        };
        loop {
            // This comes first, since on another thread the result may have come between those two polls.
            match receiver.try_recv() {
                Err(TryRecvError::Empty) => {}
                result => return result.ok(),
            }
            rest().await;
            let (items, senders) = self.take(size);
            // It is boxed so that the hundreds of callers who only wait do not each hold room for it.
            let results = Box::pin(run(items)).await;
            for (sender, result) in senders.into_iter().zip(results) {
                sender.send(result).ok();
            }
        }
    }

    fn take(&self, most: usize) -> (Vec<T>, Vec<oneshot::Sender<R>>) {
        let mut queue = locked(&self.queue);
        let count = most.min(queue.len());
        queue.drain(..count).unzip()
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

    #[tokio::test]
    async fn a_paced_request_has_the_oldest_items_even_of_callers_who_have_gone() {
        let batch = Batch::default();
        let run = async |items: Vec<usize>| vec![items.clone(); items.len()];
        for item in 0..3 {
            locked(&batch.queue).push((item, oneshot::channel().0));
        }
        let rest = tokio::task::yield_now;
        let results = futures::future::join_all((3..6).map(|item| batch.submit_paced(item, 2, rest, run))).await;
        assert_eq!(results, [[2, 3], [4, 5], [4, 5]].map(|items| Some(items.to_vec())));
    }
}
