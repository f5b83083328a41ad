//! Decoding that says which field was wrong.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Finding, Rule};

/// A value that does not fit its type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DecodeError {
    /// The path of the field, such as `spec.replicaGroups[0].replicas`.
    pub field: String,
    /// What is wrong with it.
    pub cause: String,
}

impl From<DecodeError> for Finding {
    fn from(error: DecodeError) -> Self {
        Finding::error(Rule::DecodeFailed, error.field, error.cause)
            .remedy("Correct the field; `kubectl explain` shows its type")
    }
}

/// Decodes the top-level field `name` of a JSON object.
pub fn decode<T: DeserializeOwned>(object: &Value, name: &str) -> Result<T, DecodeError> {
    decode_noting_unknown(object, name, &mut |_| {})
}

/// The same, and passes each field that the type lacks to `note`.
pub(crate) fn decode_noting_unknown<T: DeserializeOwned>(
    object: &Value,
    name: &str,
    mut note: &mut dyn FnMut(serde_ignored::Path<'_>),
) -> Result<T, DecodeError> {
    let deserializer = serde_ignored::Deserializer::new(&object[name], &mut note);
    serde_path_to_error::deserialize(deserializer).map_err(|error| DecodeError {
        field: match error.path().to_string().as_str() {
            "." => name.to_owned(),
            path => format!("{name}.{path}"),
        },
        cause: error.into_inner().to_string(),
    })
}
