//! Creating thousands of resources, and waiting for them, faster than kubectl can.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};
use kaniward_api::identity::Kind;
use kube::{
    Api, Client, Config,
    api::{ApiResource, DynamicObject, ListParams, PostParams, WatchEvent, WatchParams},
    config::{KubeConfigOptions, Kubeconfig},
    core::Request,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{client::block_on, cluster::Site, operator::KUBECONFIG};

pub async fn api(site: &Site, resource: &ApiResource) -> Api<DynamicObject> {
    let kubeconfig = Kubeconfig::read_from(std::env::var(KUBECONFIG).unwrap()).unwrap();
    let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
    Api::namespaced_with(Client::try_from(config).unwrap(), &site.kubectl.namespace, resource)
}

/// Creates objects, eight at a time.
pub async fn create(api: &Api<DynamicObject>, objects: impl Iterator<Item = Value>) {
    let create = async |object| {
        api.create(&PostParams::default(), &serde_json::from_value(object).unwrap()).await.unwrap();
    };
    stream::iter(objects).for_each_concurrent(8, create).await;
}

/// As little of a resource as shows whether it is ready, since this process shares the cores with what it measures.
#[derive(Clone, Debug, Deserialize)]
struct Progress {
    metadata: Metadata,
    status: Status,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: String,
    resource_version: String,
}

#[derive(Clone, Debug, Deserialize)]
struct Status {
    ready: Option<bool>,
}

/// Creates resources of one kind, and waits until each is ready.
pub async fn create_ready(site: &Site, kind: Kind, objects: Vec<Value>) {
    let api = api(site, &kind.resource()).await;
    let client = api.clone().into_client();
    let mut version = api.list(&ListParams::default().limit(1)).await.unwrap().metadata.resource_version.unwrap();
    let name = |object: &Value| object["metadata"]["name"].as_str().unwrap().to_owned();
    let mut unready: HashSet<_> = objects.iter().map(name).collect();
    let await_all = async {
        while !unready.is_empty() {
            let request = Request::new(api.resource_url()).watch(&WatchParams::default(), &version).unwrap();
            let mut events = client.request_events::<Progress>(request).await.unwrap().boxed();
            while !unready.is_empty()
                && let Some(event) = events.try_next().await.unwrap()
            {
                match event {
                    WatchEvent::Modified(Progress { metadata, status }) => {
                        version = metadata.resource_version;
                        if status.ready == Some(true) {
                            unready.remove(&metadata.name);
                        }
                    }
                    WatchEvent::Bookmark(bookmark) => version = bookmark.metadata.resource_version,
                    WatchEvent::Error(error) => panic!("the watch has failed: {error:?}"),
                    _ => {}
                }
            }
        }
    };
    tokio::join!(create(&api, objects.into_iter()), await_all);
}

/// Persons with a mail address, whose names are `stem` and a number.
pub fn persons(site: &Site, stem: &str, count: usize) -> Vec<Value> {
    let person = |number| {
        let name = format!("{stem}{number}");
        site.person(&name, &json!({"personAttributes": {"mail": [format!("{name}@example.com")]}}))
    };
    (0..count).map(person).collect()
}

pub fn create_persons(site: &Site, stem: &str, count: usize) {
    block_on(create_ready(site, Kind::Person, persons(site, stem, count)));
}
