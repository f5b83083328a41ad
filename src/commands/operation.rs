//! Creating a KanidmBackup or a KanidmRestore, and following it to its end.

use std::time::Duration;

use anyhow::bail;
use jiff::Timestamp;
use kaniward_api::{
    backup::{OperationStatus, Phase},
    decode,
};
use kube::{
    Client, Resource,
    api::{ApiResource, DynamicObject, PostParams},
};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::cluster::{api, explain, poll};

/// A name for an operation on a Kanidm that starts now.
pub fn dated_name(kanidm: &str) -> String {
    format!("{kanidm:.39}-{}", Timestamp::now().strftime("%Y%m%d-%H%M%S"))
}

/// Returns the resource once it has ended, in either way, and its status.
pub async fn run<K: Resource<DynamicType = ()>>(
    client: &Client,
    name: &str,
    spec: Value,
    timeout: Duration,
) -> anyhow::Result<(DynamicObject, OperationStatus)> {
    let kind = K::kind(&());
    let object = DynamicObject::new(name, &ApiResource::erase::<K>(&())).data(json!({"spec": spec}));
    api::<K>(client).create(&PostParams::default(), &object).await.map_err(explain)?;
    eprintln!("Created {kind} {name}. It goes on if you stop waiting.");

    let start = Instant::now();
    let mut shown = String::new();
    loop {
        let object = poll::<K>(client, name, start + timeout).await?;
        let status: OperationStatus = decode(&object.data, "status").unwrap_or_default();
        let message = if status.message.is_empty() { "Waiting for Kaniward" } else { &status.message };
        let progress = format!("{:?}: {message}", status.phase);
        match status.phase {
            Phase::Completed | Phase::Failed => return Ok((object, status)),
            _ if start.elapsed() >= timeout => bail!(
                "after {timeout:?} it is still at {progress}. Follow it with `kubectl get {} {name} -n {} -w`",
                kind.to_lowercase(),
                client.default_namespace()
            ),
            _ if progress != shown => eprintln!("{:4}s  {progress}", start.elapsed().as_secs()),
            _ => {}
        }
        shown = progress;
    }
}
