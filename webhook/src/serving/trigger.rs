//! Watches that start a pass over the serving certificate.

use std::fmt::Debug;

use futures::{Stream, StreamExt};
use kube::{
    Api, Resource,
    runtime::{WatchStreamExt, watcher},
};
use serde::de::DeserializeOwned;

/// An item for each change of the watched objects, and for each failure to watch them.
pub fn changes<K>(kind: &'static str, api: Api<K>, name: &str) -> impl Stream<Item = ()> + use<K>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let config = watcher::Config::default().fields(&format!("metadata.name={name}"));
    watcher(api, config).default_backoff().map(move |event| {
        if let Err(error) = event {
            kaniward_metrics::watch_failed(kind, &error);
        }
    })
}
