//! Reading a backup file, which is one JSON object, usually compressed. Kanidm's commands exit with 0 on failure, so
//! reading a file is the only way to know that it is good.

use std::{
    collections::{HashMap, HashSet},
    io::{BufReader, Read},
};

use flate2::read::GzDecoder;
use kaniward_api::backup::Contents;
use kaniward_certs::sha256;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::Value;

/// The attributes that are kept. No credential is among them.
const KEPT_ATTRIBUTES: [&str; 13] = [
    "account_expire",
    "account_valid_from",
    "class",
    "description",
    "displayname",
    "domain_name",
    "gidnumber",
    "legalname",
    "loginshell",
    "mail",
    "member",
    "name",
    "uuid",
];

/// A backup that is whole, and holds data.
pub struct Backup {
    /// The summary that goes into the status of a backup or a restore.
    pub contents: Contents,
    /// The DNS name of its domain.
    pub domain_name: String,
    pub(crate) entries: Vec<Entry>,
}

#[derive(Deserialize)]
struct File<E> {
    version: String,
    db_d_uuid: String,
    entries: Vec<E>,
}

/// An entry as the file has it. Both the entry and each of its attributes are wrapped in a tag for their format.
#[derive(Deserialize)]
pub(crate) struct StoredEntry {
    ent: HashMap<String, Body>,
}

#[derive(Deserialize)]
struct Body {
    attrs: HashMap<String, HashMap<String, Value>>,
}

#[derive(Deserialize)]
#[serde(from = "StoredEntry")]
pub(crate) struct Entry {
    attributes: HashMap<&'static str, Vec<String>>,
    has_password: bool,
}

impl StoredEntry {
    /// Each attribute by name, with its values under the tag of their type.
    pub fn attributes(&self) -> impl Iterator<Item = (&String, &HashMap<String, Value>)> {
        self.ent.values().flat_map(|body| &body.attrs)
    }
}

impl From<StoredEntry> for Entry {
    fn from(stored: StoredEntry) -> Self {
        let all: HashMap<_, _> = stored.ent.into_values().flat_map(|body| body.attrs).collect();
        let read = |name| {
            let mut values = vec![];
            all.get(name)?.values().for_each(|value| flatten(value, &mut values));
            Some((name, values))
        };
        Self {
            attributes: KEPT_ATTRIBUTES.into_iter().filter_map(read).collect(),
            has_password: all.contains_key("primary_credential"),
        }
    }
}

/// Collects the texts and numbers in `value`. A repeat of the first is skipped, because mail is stored as the primary
/// address and then a list that has it again.
fn flatten(value: &Value, values: &mut Vec<String>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| flatten(item, values)),
        Value::String(text) if values.first() != Some(text) => values.push(text.clone()),
        Value::Number(number) => values.push(number.to_string()),
        _ => {}
    }
}

impl Entry {
    pub fn all(&self, attribute: &str) -> &[String] {
        self.attributes.get(attribute).map(Vec::as_slice).unwrap_or_default()
    }

    pub fn first(&self, attribute: &str) -> Option<&str> {
        self.all(attribute).first().map(String::as_str)
    }

    pub fn is(&self, class: &str) -> bool {
        self.all("class").iter().any(|each| each == class)
    }
}

/// Whether a file is compressed. Kanidm goes by the file's name, so a caller must name it to match.
pub fn is_gzip(file: &[u8]) -> bool {
    file.starts_with(&[0x1f, 0x8b])
}

/// Decodes a whole file, or says what is wrong with it.
pub(crate) fn parse<T: DeserializeOwned>(file: &[u8]) -> Result<T, String> {
    match file {
        [] => Err("it is empty".to_owned()),
        _ if is_gzip(file) => parse_gzip(file),
        _ => serde_json::from_slice(file).map_err(|error| describe(&error)),
    }
}

fn parse_gzip<T: DeserializeOwned>(file: impl Read) -> Result<T, String> {
    serde_json::from_reader(BufReader::new(GzDecoder::new(file))).map_err(|error| describe(&error))
}

pub(crate) fn describe(error: &serde_json::Error) -> String {
    if error.is_io() || error.is_eof() {
        format!("it is truncated or damaged ({error})")
    } else {
        // The parser's message is left out, since it could quote a secret from the file.
        format!("it is not a Kanidm backup (line {}, column {})", error.line(), error.column())
    }
}

/// The version, the domain and the number of entries of a compressed backup, found without holding it in memory.
pub fn summarize(file: impl Read) -> Result<Contents, String> {
    let File::<IgnoredAny> { version, db_d_uuid, entries } = parse_gzip(file)?;
    Ok(Contents { kanidm_version: version, domain_uuid: db_d_uuid, entry_count: entries.len(), ..Contents::default() })
}

impl Backup {
    /// Reads a file to its end, or says what is wrong with it.
    pub fn read(file: &[u8]) -> Result<Self, String> {
        Self::read_as(file, |entry: Entry| entry)
    }

    /// Decodes each entry as an `E`, for a caller that needs more of it than an [`Entry`] keeps.
    pub(crate) fn read_as<E: DeserializeOwned>(file: &[u8], to_entry: impl FnMut(E) -> Entry) -> Result<Self, String> {
        let File { version, db_d_uuid, entries } = parse(file)?;
        let entries: Vec<_> = entries.into_iter().map(to_entry).collect();
        if !entries.iter().any(|entry| entry.first("name") == Some("idm_admin") && entry.has_password) {
            return Err("it is that of an empty server: idm_admin has no password".to_owned());
        }
        let domain_name =
            entries.iter().find_map(|entry| entry.first("domain_name")).ok_or("it names no domain")?.to_owned();
        let contents = Contents {
            size: file.len(),
            checksum: sha256(file),
            kanidm_version: version,
            domain_uuid: db_d_uuid,
            entry_count: entries.len(),
        };
        let backup = Self { contents, domain_name, entries };
        let mut seen = HashSet::new();
        if let Some(uuid) = backup.uuids().find(|uuid| !seen.insert(*uuid)) {
            return Err(format!("two of its entries have the UUID {uuid:.36}"));
        }
        Ok(backup)
    }

    pub(crate) fn uuids(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().filter_map(|entry| entry.first("uuid"))
    }

    /// Checks that a database that was restored from this backup, and backed up again, has all of it.
    pub fn check_read_back(&self, read_back: &Self) -> Result<(), String> {
        if read_back.contents.domain_uuid != self.contents.domain_uuid {
            return Err(format!("it has the domain UUID {}", read_back.contents.domain_uuid));
        }
        let present: HashSet<_> = read_back.uuids().collect();
        match self.uuids().filter(|uuid| !present.contains(uuid)).count() {
            0 => Ok(()),
            missing => Err(format!("it lacks {missing} of {} entries", self.entries.len())),
        }
    }
}

#[cfg(test)]
pub mod tests {
    use std::io::Write;

    use flate2::{Compression, write::GzEncoder};
    use serde_json::json;

    use super::*;

    /// A compressed backup with a domain, an administrator and these entries.
    pub fn file(has_password: bool, more: &[Value]) -> Vec<u8> {
        let password = if has_password { "primary_credential" } else { "description" };
        let own = [
            json!({"domain_name": {"N8": ["idm.example.com"]}}),
            json!({"name": {"N8": ["idm_admin"]}, password: {"CR": [{}]}}),
        ];
        let entries: Vec<_> = own.iter().chain(more).map(|attrs| json!({"ent": {"V3": {"attrs": attrs}}})).collect();
        let mut encoder = GzEncoder::new(vec![], Compression::fast());
        encoder
            .write_all(json!({"version": "1.10", "db_d_uuid": "d", "entries": entries}).to_string().as_bytes())
            .unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn only_a_whole_file_with_data_is_a_backup() {
        let whole = file(true, &[]);
        let fault = |file: &[u8]| Backup::read(file).err().unwrap();
        let backup = Backup::read(&whole).unwrap();
        assert_eq!(
            (backup.domain_name.as_str(), backup.contents.entry_count, backup.contents.size),
            ("idm.example.com", 2, whole.len())
        );
        for length in 2..whole.len() {
            assert!(fault(&whole[..length]).starts_with("it is truncated"), "{length}");
        }
        assert_eq!(fault(b""), "it is empty");
        assert_eq!(fault(br#"{"version": "secret"}"#), "it is not a Kanidm backup (line 1, column 21)");
        assert!(fault(&file(false, &[])).contains("empty server"));
        assert_eq!(fault(&file(true, &[entry("1"), entry("1")])), "two of its entries have the UUID 1");
    }

    fn entry(uuid: &str) -> Value {
        json!({"uuid": {"UU": [uuid]}})
    }

    #[test]
    fn what_is_read_back_may_have_more_entries_and_never_fewer() {
        let backup = |uuids: &[&str]| {
            let entries: Vec<_> = uuids.iter().copied().map(entry).collect();
            Backup::read(&file(true, &entries)).unwrap()
        };
        let original = backup(&["1", "2"]);
        assert_eq!(original.check_read_back(&backup(&["2", "1", "3"])), Ok(()));
        assert_eq!(original.check_read_back(&backup(&["1", "3"])).unwrap_err(), "it lacks 1 of 4 entries");
        let mut other = backup(&["1", "2"]);
        other.contents.domain_uuid = "other".to_owned();
        assert_eq!(original.check_read_back(&other).unwrap_err(), "it has the domain UUID other");
    }
}
