//! The part of a backup that belongs to one server, rather than to its domain.
//!
//! Two servers that restore the same file share an id, and diverge in silence. With another id, the donor's changes
//! count as a peer's, so the new server pulls whatever has happened since the backup.

use std::{
    collections::BTreeMap,
    io::{BufReader, BufWriter, Read},
};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde::Deserialize;
use serde_json::{
    Map, Value,
    value::{RawValue, to_raw_value},
};

use crate::backup::describe;

const UUID_FIELD: &str = "db_s_uuid";
const KEYS_FIELD: &str = "keyhandles";

/// What tells one server of a domain from the others.
#[derive(Default, Deserialize)]
pub struct ServerIdentity {
    /// It stamps every change that the server makes. A refresh draws a new one.
    #[serde(rename = "db_s_uuid")]
    pub uuid: String,
    /// Its replication key and certificate. A server that has none makes them.
    #[serde(rename = "keyhandles")]
    keys: Map<String, Value>,
}

impl ServerIdentity {
    /// That of the server which made a compressed backup, even an empty one.
    pub fn read(file: &[u8]) -> Result<Self, String> {
        serde_json::from_reader(BufReader::new(GzDecoder::new(file))).map_err(|error| describe(&error))
    }

    /// The same compressed backup, as if this server had made it. Every other field stays as it is, byte for byte.
    pub fn stamp(&self, file: &[u8]) -> Result<Vec<u8>, String> {
        let mut text = String::new();
        GzDecoder::new(file).read_to_string(&mut text).map_err(|error| error.to_string())?;
        let uuid = to_raw_value(&self.uuid).map_err(|error| error.to_string())?;
        let keys = to_raw_value(&self.keys).map_err(|error| error.to_string())?;
        let mut fields: BTreeMap<&str, &RawValue> = serde_json::from_str(&text).map_err(|error| describe(&error))?;
        for (name, value) in [(UUID_FIELD, &*uuid), (KEYS_FIELD, &*keys)] {
            // If a later Kanidm keeps the id elsewhere, the file must be refused rather than cloned.
            fields.insert(name, value).ok_or_else(|| format!("it has no field {name}, so its format is unknown"))?;
        }
        let mut writer = BufWriter::new(GzEncoder::new(vec![], Compression::fast()));
        serde_json::to_writer(&mut writer, &fields).map_err(|error| error.to_string())?;
        writer.into_inner().map_err(|error| error.to_string())?.finish().map_err(|error| error.to_string())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn compressed(text: &str) -> Vec<u8> {
        let mut encoder = GzEncoder::new(vec![], Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn only_the_id_and_the_keys_change() {
        let own =
            ServerIdentity::read(&compressed(r#"{"db_s_uuid":"own","keyhandles":{"k":1},"entries":[]}"#)).unwrap();
        let donor = r#"{"db_s_uuid":"donor","entries":[{"z":1e400,"a":2}],"keyhandles":{"k":2},"later":true}"#;
        let mut text = String::new();
        GzDecoder::new(&own.stamp(&compressed(donor)).unwrap()[..]).read_to_string(&mut text).unwrap();
        assert_eq!(text, r#"{"db_s_uuid":"own","entries":[{"z":1e400,"a":2}],"keyhandles":{"k":1},"later":true}"#);
    }

    #[test]
    fn a_file_that_keeps_its_id_elsewhere_is_refused() {
        let refusal = ServerIdentity::default().stamp(&compressed(r#"{"server":"donor","keyhandles":{}}"#));
        assert_eq!(refusal.unwrap_err(), "it has no field db_s_uuid, so its format is unknown");
    }
}
