//! Repositories in real object stores on loopback. They need neither a cluster nor Kanidm.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a failed test should stop")]

mod commands;
mod faults;
mod keys;
mod roles;

use std::{
    io::{Cursor, Write},
    sync::LazyLock,
};

use jiff::Timestamp;
use kaniward_api::{
    backup::Contents,
    repository::Retention,
    task::{Pruning, Reason, Writer},
};
use kaniward_harness::{Garage, Minio};
use kaniward_repository::{Error, Inputs, Repository};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

const KEY: &str = "0123456789abcdef0123456789abcdef";
/// Two parts.
const LARGE: usize = 9 << 20;

fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    RUNTIME.block_on(future)
}

fn minio() -> Minio {
    Minio::start("127.0.0.1", None).unwrap()
}

/// The spec of a repository in which `root` has every role, after a merge patch.
fn spec(endpoint: &str, patch: &Value) -> Value {
    let root = json!({"secretRef": {"name": "root"}});
    let mut spec = json!({
        "s3": {"bucket": "backups", "prefix": "/idm/", "endpoint": endpoint, "insecure": true},
        "authentication": {"writer": root, "reader": root, "deleter": root},
    });
    json_patch::merge(&mut spec, patch);
    spec
}

/// Each Secret that is not among `secrets` has the keys of the MinIO user with its name.
fn open(spec: Value, secrets: &Value) -> Repository {
    let spec: kaniward_api::repository::RepositorySpec = serde_json::from_value(spec).unwrap();
    let values = |name: &str| secrets.get(name).cloned().unwrap_or_else(|| Minio::credentials(name));
    let secrets = spec.secrets().map(|name| (name.to_owned(), serde_json::from_value(values(name)).unwrap())).collect();
    Repository::new(spec, Inputs { secrets, ..Inputs::default() }, std::env::temp_dir())
}

fn client_side() -> Value {
    json!({"encryption": {"mode": "clientSide", "keyRef": {"name": "key"}}})
}

fn master_key(key: &str) -> Value {
    json!({"key": {"encryption-key": key}})
}

fn writer(uid: &str) -> Writer {
    Writer {
        namespace: "identity".into(),
        name: "idm".into(),
        uid: uid.into(),
        domain: "idm.example.com".into(),
        domain_uuid: "domain".into(),
        reason: Reason::Scheduled("nightly".into()),
    }
}

fn file(size: usize) -> Vec<u8> {
    b"password hash ".iter().copied().cycle().take(size).collect()
}

/// Stores a backup of this day in January 2026, and returns its id.
async fn try_store(repository: &Repository, uid: &str, day: u8, file: &[u8]) -> Result<String, Error> {
    let contents =
        Contents { domain_uuid: "domain".into(), kanidm_version: "1.11".into(), entry_count: 7, ..Contents::default() };
    let time = format!("2026-01-{day:02}T03:00:00Z").parse().unwrap();
    Ok(repository.store(&mut Cursor::new(file), &contents, &writer(uid), time).await?.backup_id)
}

fn store(repository: &Repository, day: u8, file: &[u8]) -> String {
    block_on(try_store(repository, "own", day, file)).unwrap()
}

async fn keep_only_the_last(repository: &Repository, now: Timestamp) -> Result<Option<String>, Error> {
    let retention = Retention { keep_last: Some(1), daily: Some(0), weekly: Some(0), monthly: Some(0), min_age: None };
    repository.prune(&writer("own"), &Pruning { retention, time_zone: None }, now).await
}

/// The id of each backup, the newest first, with its file or why that cannot be read.
fn read_all(repository: &Repository) -> Vec<(String, Result<Vec<u8>, Error>)> {
    let backups = block_on(repository.list()).unwrap().backups;
    backups
        .iter()
        .map(|backup| (backup.id().to_owned(), block_on(repository.read(backup)).map(|(_, file)| file)))
        .collect()
}

/// The ids of all backups, each of which must be whole.
#[track_caller]
fn whole_ids(repository: &Repository) -> Vec<String> {
    read_all(repository).into_iter().map(|(id, file)| file.map(|_| id).unwrap()).collect()
}

fn goes_through_its_whole_life(repository: &Repository) {
    assert_eq!(block_on(repository.check()).unwrap(), None);
    assert!(whole_ids(repository).is_empty());
    let foreign = block_on(try_store(repository, "other", 1, b"another cluster's")).unwrap();
    let held = store(repository, 2, b"held");
    block_on(repository.hold(&block_on(repository.list()).unwrap().backups[0])).unwrap();
    store(repository, 3, &file(100));
    let newest = store(repository, 4, &file(LARGE));
    assert!(read_all(repository).remove(0).1.unwrap() == file(LARGE));

    assert_eq!(block_on(keep_only_the_last(repository, Timestamp::now())).unwrap(), None);
    assert_eq!(whole_ids(repository), [newest.clone(), held, foreign.clone()]);
    block_on(keep_only_the_last(repository, Timestamp::now() + jiff::SignedDuration::from_hours(25))).unwrap();
    assert_eq!(whole_ids(repository), [newest, foreign]);
}

#[test]
fn backups_are_stored_listed_held_and_pruned_in_minio_beside_objects_that_are_not_ours() {
    let minio = minio();
    let foreign = ["idm/notes.txt", "idm/v1/tenants/identity/clusters/own/backups/theirs/payload/backup.json.gz"];
    for key in foreign {
        minio.put(key, b"not ours").unwrap();
    }
    goes_through_its_whole_life(&open(spec(&minio.endpoint, &client_side()), &master_key(KEY)));
    let keys = minio.keys().unwrap();
    assert!(keys.len() == 6 && foreign.iter().all(|key| keys.iter().any(|found| found == key)), "{keys:#?}");
}

#[test]
fn the_same_works_in_garage() {
    let garage = Garage::start().unwrap();
    let spec = spec(&garage.endpoint, &json!({"s3": {"region": "garage"}}));
    goes_through_its_whole_life(&open(spec, &json!({"root": garage.credentials})));
}

/// `cargo test --release --test repository memory -- --ignored --nocapture`
#[test]
#[ignore = "a benchmark"]
fn memory_does_not_grow_with_the_file() {
    let minio = minio();
    let repository = open(spec(&minio.endpoint, &client_side()), &master_key(KEY));
    for mebibytes in [64, 256, 1024] {
        let mut large = repository.scratch_file().unwrap();
        let block = file(1 << 20);
        (0..mebibytes).for_each(|_| large.write_all(&block).unwrap());
        block_on(repository.store(&mut large, &Contents::default(), &writer("own"), Timestamp::now())).unwrap();
        block_on(repository.fetch(&block_on(repository.list()).unwrap().backups[0])).unwrap();
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        println!("{mebibytes:5} MiB  {}", status.lines().find(|line| line.starts_with("VmHWM")).unwrap());
    }
}
