//! Directories of company size, and what their tests share.

pub mod bench;
pub mod in_pods;
pub mod on_loopback;

use std::{
    collections::{BTreeMap, BTreeSet},
    io::BufReader,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use flate2::read::GzDecoder;
use kaniward_harness::eventually;
use reqwest::Method;
use serde_json::{Map, Value, json};

use crate::{
    client::{Session, block_on},
    cluster::{PODS, Site},
};

/// As many as fit into one of Kanidm's requests.
const BATCH: usize = 1000;

impl Session<'_> {
    /// Makes the persons `p0` and on, each with a mail address.
    pub fn create_persons(&self, count: usize) -> Result<()> {
        let person = |number: usize| {
            let name = format!("p{number}");
            let class = ["object", "account", "person"];
            json!({"attrs": {"class": class, "displayname": [name], "mail": [format!("{name}@example.com")], "name": [name]}})
        };
        for first in (0..count).step_by(BATCH) {
            let entries: Vec<_> = (first..count.min(first + BATCH)).map(person).collect();
            let request = self.request(Method::POST, "/v1/raw/create").json(&json!({"entries": entries}));
            block_on(async { request.send().await })?.error_for_status()?;
        }
        Ok(())
    }

    /// Makes a person, changes one that every writer changes, and now and then deletes one.
    fn write_something(&self, stem: &str, number: usize) -> Result<()> {
        self.create_person(&format!("{stem}{number}"))?;
        self.call(
            Method::PATCH,
            "/v1/person/p0",
            Some(json!({"attrs": {"displayname": [format!("{stem}{number}")]}})),
        )?;
        if number % 3 == 2 {
            self.call(Method::DELETE, &format!("/v1/person/{stem}{number}"), None)?;
        }
        Ok(())
    }
}

impl Site {
    /// A Kanidm with one server, the witness and this many more persons.
    pub fn populated(name: &str, patch: &Value, persons: usize) -> Self {
        let site = Self::running(name, patch);
        site.as_admin(PODS[0], "idm_admin", |session| session.create_persons(persons)).unwrap();
        site
    }

    /// A backup of one server, made without Kaniward.
    pub fn export_by_hand(&self, pod: &str) -> Vec<u8> {
        self.kubectl.command().args(["exec", pod, "--", "kanidmd", "scripting", "backup"]).output().unwrap().stdout
    }
}

/// Runs `work` while `attempt` is repeated in another thread. Returns the result of each, and every attempt's.
pub fn meanwhile<T, A: Send>(mut attempt: impl FnMut(usize) -> A + Send, work: impl FnOnce() -> T) -> (T, Vec<A>) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let attempts = scope.spawn(|| {
            let numbers = (0..).take_while(|_| !is_over.load(Ordering::Relaxed));
            numbers.map(&mut attempt).inspect(|_| thread::sleep(Duration::from_millis(200))).collect()
        });
        // Dropping it ends the thread, also if the work fails.
        let stop = Stop(&is_over);
        let result = work();
        drop(stop);
        (result, attempts.join().unwrap())
    })
}

/// What a backup says of its server.
pub struct Contents {
    pub server_uuid: Value,
    /// Every attribute of every entry, by its UUID.
    pub entries: BTreeMap<String, Value>,
}

impl Contents {
    pub fn read(file: &[u8]) -> Result<Self> {
        let mut backup: Value = serde_json::from_reader(BufReader::new(GzDecoder::new(file)))?;
        let mut entries = BTreeMap::new();
        for entry in backup["entries"].as_array_mut().unwrap() {
            let mut attributes = entry["ent"]["V3"]["attrs"].take();
            // Each server stamps these itself, when a change arrives.
            attributes.as_object_mut().unwrap().retain(|name, _| !name.ends_with("_cid"));
            // Sessions need not converge. Kanidm merges them under the newer change's id, and so never sends on one that
            // a server had yet to replicate. At its limit of 48, the server of the last login also keeps one more.
            attributes.as_object_mut().unwrap().remove("user_auth_token_session");
            entries.insert(attributes["uuid"]["UU"][0].as_str().unwrap().to_owned(), attributes);
        }
        // Kanidm puts a person into its dynamic groups if the first that a peer hears of them is their deletion.
        let is_deleted =
            |entry: &&Value| entry["class"]["I8"].as_array().is_some_and(|all| all.contains(&json!("recycled")));
        let deleted: Vec<_> = entries.values().filter(is_deleted).map(|entry| entry["uuid"]["UU"][0].clone()).collect();
        for members in entries.values_mut().filter_map(|entry| entry.pointer_mut("/dynmember/RF")?.as_array_mut()) {
            members.retain(|member| !deleted.contains(member));
        }
        Ok(Self { server_uuid: backup["db_s_uuid"].take(), entries })
    }

    /// Each attribute that differs, with the values that only one side has.
    fn differences(&self, other: &Self) -> Vec<String> {
        let values = |entry: &Value, attribute: &str| -> BTreeSet<String> {
            let by_type = entry[attribute].as_object().into_iter().flat_map(Map::values);
            by_type
                .flat_map(|all| all.as_array().cloned().unwrap_or_else(|| vec![all.clone()]))
                .map(|each| each.to_string())
                .collect()
        };
        let mut found = vec![];
        for uuid in self.entries.keys().chain(other.entries.keys()).collect::<BTreeSet<_>>() {
            let sides = [self, other].map(|side| side.entries.get(uuid).unwrap_or(&Value::Null));
            let attributes: BTreeSet<_> =
                sides.iter().filter_map(|side| side.as_object()).flat_map(Map::keys).collect();
            for attribute in attributes.into_iter().filter(|name| sides[0][name] != sides[1][name]) {
                let [own, theirs] = sides.map(|side| values(side, attribute));
                found.push(format!(
                    "{attribute} of {uuid}: {:.300} against {:.300}",
                    json!(&own - &theirs).to_string(),
                    json!(&theirs - &own).to_string()
                ));
            }
        }
        found
    }

    pub fn has_person(&self, name: &str) -> bool {
        self.entries.values().any(|entry| entry["name"]["N8"][0] == name)
    }
}

/// Waits until the servers agree on every entry, and checks that each has an id of its own. Returns what they hold.
#[track_caller]
pub fn await_agreement(export_all: impl Fn() -> Vec<Vec<u8>>) -> Contents {
    let attempt = || {
        let mut all = export_all().iter().map(|file| Contents::read(file)).collect::<Result<Vec<_>>>()?;
        let first = all.swap_remove(0);
        for other in all {
            assert_ne!(first.server_uuid, other.server_uuid);
            let differences = first.differences(&other);
            ensure!(differences.is_empty(), "they differ: {:#?}", &differences[..differences.len().min(10)]);
        }
        Ok(first)
    };
    eventually("the servers to agree", attempt).unwrap()
}

/// Checks that each write of [`Session::write_something`] that was confirmed has had its effect.
#[track_caller]
fn assert_written(contents: &Contents, stem: &str, results: &[Result<()>]) {
    let confirmed: Vec<_> = (0..results.len()).filter(|number| results[*number].is_ok()).collect();
    assert!(confirmed.len() > 2, "too few writes worked: {results:?}");
    for number in confirmed.into_iter().filter(|number| number % 3 != 2) {
        assert!(contents.has_person(&format!("{stem}{number}")), "{stem}{number} is lost");
    }
}
