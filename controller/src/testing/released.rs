//! What release 0.1 stored in a cluster, for the tests that it still opens whole.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

pub fn file(name: &str) -> String {
    std::fs::read_to_string(format!("{}/../tests/formats/1/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// The first object of a kind whose name starts like this.
pub fn object<T: DeserializeOwned>(kind: &str, name: &str) -> T {
    let text = file("objects.jsonl");
    let mut all = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let found = all.find(|each| each["kind"] == kind && each["metadata"]["name"].as_str().unwrap().starts_with(name));
    serde_json::from_value(found.unwrap()).unwrap()
}

/// Reads a text as a `T`, and checks that nothing in it would be lost by writing that again.
#[track_caller]
pub fn read_whole<T: DeserializeOwned + Serialize>(text: &str) -> T {
    let read: T = serde_json::from_str(text).unwrap();
    let changes = json_patch::diff(&serde_json::from_str(text).unwrap(), &json!(read));
    assert!(changes.iter().all(|change| matches!(change, json_patch::PatchOperation::Add(_))), "{changes}");
    read
}
