//! A resource as the index keeps it: compressed JSON, which is decoded for each use.
//!
//! Decoded, a person takes about 4 kB in dozens of allocations. Every replica holds every resource, and looks at few.

use kaniward_api::identity::Kind;
use kube::api::DynamicObject;
use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict};

use crate::identity::Identity;

/// The text that most resources have in common, which one of them alone is too short to gain from. Nothing packed
/// outlives the process, so this may change freely.
const DICTIONARY: &[u8] = include_bytes!("typical-person.json");

pub struct Packed(Box<[u8]>);

impl Packed {
    pub fn new(object: &DynamicObject) -> Self {
        // An object that came from JSON can be written as JSON.
        let json = serde_json::to_vec(object).unwrap_or_default();
        // A copy, since shrinking in place may leave the allocation at its old size.
        Self(compress_prepend_size_with_dict(&json, DICTIONARY).as_slice().into())
    }

    pub fn unpack(&self, kind: Kind) -> Option<Identity> {
        let json = decompress_size_prepended_with_dict(&self.0, DICTIONARY).ok()?;
        Some(Identity::new(kind, serde_json::from_slice(&json).ok()?))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::person;

    #[test]
    fn a_resource_comes_back_whole_with_odd_text_unknown_fields_and_a_spec_that_does_not_decode() {
        let members: Vec<_> = (0..20_000).map(|number| format!("person{number}")).collect();
        let cases = [
            (Kind::Person, serde_json::from_slice(DICTIONARY).unwrap()),
            (Kind::Person, person("ada", &json!({"spec": {"later": 1, "personAttributes": {"legalname": "\"\0😀"}}}))),
            (Kind::Person, person("ada", &json!({"spec": {"personAttributes": 7}}))),
            (Kind::Group, person("all", &json!({"spec": {"personAttributes": null, "members": members}}))),
        ];
        for (kind, object) in cases {
            let unpacked = Packed::new(&object).unpack(kind).unwrap();
            assert_eq!(format!("{unpacked:?}"), format!("{:?}", Identity::new(kind, object)));
        }
    }
}
