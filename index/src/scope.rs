//! The namespaces that Kaniward works in, and one watch over all of them.

use std::{fmt::Debug, sync::Arc};

use futures::{
    StreamExt,
    future::select_all,
    stream::{self, BoxStream},
};
use kube::{
    Api, Client, Resource,
    api::{ApiResource, DynamicObject},
    runtime::{
        WatchStreamExt,
        watcher::{self, Event, watcher},
    },
};
use serde::de::DeserializeOwned;

/// The events of a watch. After an error it starts again by itself.
pub type Events<K> = BoxStream<'static, watcher::Result<Event<K>>>;

/// Some namespaces, or by default the whole cluster.
#[derive(Clone, Debug, Default)]
pub struct Scope(Option<Arc<[String]>>);

impl Scope {
    /// Only these namespaces.
    pub fn of(namespaces: impl IntoIterator<Item = String>) -> Self {
        Self(Some(namespaces.into_iter().collect::<std::collections::BTreeSet<_>>().into_iter().collect()))
    }

    /// What a request must be repeated for: each namespace, or `None` for all at once.
    pub fn parts(&self) -> Vec<Option<&str>> {
        self.0.as_ref().map_or(vec![None], |namespaces| namespaces.iter().map(|name| Some(name.as_str())).collect())
    }

    /// Watches a kind. `api` gives its objects in one of the [`Self::parts`].
    pub fn watch<K>(&self, api: impl Fn(Option<&str>) -> Api<K>, config: watcher::Config) -> Events<K>
    where
        K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let start = move |api: Api<K>| watcher(api, config.clone()).default_backoff().boxed();
        if self.0.is_none() {
            return start(api(None));
        }
        let apis: Vec<_> = self.parts().into_iter().map(api).collect();
        merge(Box::new(move || apis.iter().cloned().map(&start).collect()))
    }

    /// The same, untyped.
    pub fn watch_untyped(&self, client: &Client, kind: &ApiResource, config: watcher::Config) -> Events<DynamicObject> {
        let api = |namespace: Option<&str>| match namespace {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, kind),
            None => Api::all_with(client.clone(), kind),
        };
        self.watch(api, config)
    }
}

type Start<K> = Box<dyn Fn() -> Vec<Events<K>> + Send>;

/// Several watches that read like one: `Init`, every object of each, `InitDone`, and then the changes.
///
/// A reader drops whatever a new list lacks. So when one watch lists again, all of them do.
struct Merged<K> {
    start: Start<K>,
    watches: Vec<Events<K>>,
    /// How many have been listed. They are read in turn, so that no change comes before `InitDone`.
    listed: usize,
    /// Whether the list that is being read has broken off.
    is_interrupted: bool,
    is_done: bool,
}

fn merge<K: Send + 'static>(start: Start<K>) -> Events<K> {
    let merged = Merged { start, watches: vec![], listed: 0, is_interrupted: false, is_done: false };
    stream::unfold(merged, |mut merged| async { Some((merged.next().await?, merged)) }).boxed()
}

impl<K> Merged<K> {
    async fn next(&mut self) -> Option<watcher::Result<Event<K>>> {
        if self.watches.is_empty() {
            return Some(Ok(self.restart()));
        }
        while let Some(watch) = self.watches.get_mut(self.listed) {
            match watch.next().await? {
                Ok(Event::Init) => {}
                Ok(_) if self.is_interrupted => return Some(Ok(self.restart())),
                Ok(Event::InitDone) => self.listed += 1,
                Ok(event) => return Some(Ok(event)),
                Err(error) => {
                    // A namespace that was deleted has taken our Role with it, and must not hold up the others.
                    self.is_interrupted = !is_refusal(&error);
                    self.listed += usize::from(is_refusal(&error));
                    return Some(Err(error));
                }
            }
        }
        if !std::mem::replace(&mut self.is_done, true) {
            return Some(Ok(Event::InitDone));
        }
        loop {
            let (item, ..) = select_all(self.watches.iter_mut().map(StreamExt::next)).await;
            match item? {
                Ok(Event::Init) => {}
                Ok(Event::InitApply(_) | Event::InitDone) => return Some(Ok(self.restart())),
                other => return Some(other),
            }
        }
    }

    fn restart(&mut self) -> Event<K> {
        self.watches = (self.start)();
        self.listed = 0;
        self.is_interrupted = false;
        self.is_done = false;
        Event::Init
    }
}

fn is_refusal(error: &watcher::Error) -> bool {
    matches!(error, watcher::Error::InitialListFailed(kube::Error::Api(status)) if matches!(status.code, 403 | 404))
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use futures::FutureExt;
    use kube::core::Status;

    use super::*;

    /// `(` and `)` enclose a list, a small letter is in one, a capital is a change, and a digit an error.
    fn events(script: &'static str) -> Events<char> {
        let failure =
            |code| watcher::Error::InitialListFailed(kube::Error::Api(Box::new(Status { code, ..Status::default() })));
        let event = move |symbol| match symbol {
            '(' => Ok(Event::Init),
            ')' => Ok(Event::InitDone),
            '3' => Err(failure(403)),
            '5' => Err(failure(500)),
            'a'..='z' => Ok(Event::InitApply(symbol)),
            _ => Ok(Event::Apply(symbol)),
        };
        stream::iter(script.chars().map(event)).chain(stream::pending()).boxed()
    }

    #[test]
    fn the_watches_of_several_namespaces_read_like_one() {
        let cases: [(&[[&str; 2]], &str); 4] = [
            (&[["(a)A", "(b)B"]], "(ab)AB"),
            (&[["(3(3", "(b)B"]], "(!b)!B"),
            (&[["(a)", "(b)(c"], ["(a)", "(c)"]], "(ab)(ac)"),
            (&[["(a5(b", "(c)"], ["(b)", "(c)"]], "(a!(bc)"),
        ];
        for (rounds, expected) in cases {
            let rounds = Mutex::new(Vec::from(rounds).into_iter());
            let mut merged = merge(Box::new(move || rounds.lock().unwrap().next().unwrap().map(events).into()));
            let symbols = std::iter::from_fn(|| merged.next().now_or_never()?).map(|item| match item {
                Ok(Event::Init) => '(',
                Ok(Event::InitDone) => ')',
                Ok(Event::InitApply(name) | Event::Apply(name) | Event::Delete(name)) => name,
                Err(_) => '!',
            });
            assert_eq!(symbols.collect::<String>(), expected);
        }
    }
}
