//! Turning another directory's LDIF, or a table of persons, into manifests that pass admission.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use jiff::Timestamp;
use kaniward_api::{
    Finding, decode,
    identity::{Kind, Spec, Target, reserved},
    rules::check_identity,
};
use serde_json::{Value, json};

use crate::{
    ldif::{self, Record, SyntaxError},
    table::{self, Columns, TableError},
};

const ACCOUNT_CLASSES: [&str; 2] = ["user", "posixaccount"];
const GROUP_CLASSES: [&str; 5] = ["groupofnames", "groupofuniquenames", "groupofmembers", "posixgroup", "group"];
/// The attributes that end up in a manifest, or only decide what does.
const USED_ATTRIBUTES: &str = "objectclass uid samaccountname cn displayname legalname mail uidnumber gidnumber \
    loginshell accountvalidfrom accountexpire accountexpires shadowexpire member uniquemember memberuid \
    useraccountcontrol nsaccountlock pwdaccountlockedtime disabled";
const DISABLED: &str = "1970-01-01T00:00:00Z";

/// The result of an import.
#[derive(Debug, Default)]
pub struct Import {
    /// Persons, and then groups.
    pub manifests: Vec<Value>,
    /// What was left out or renamed, and why.
    pub notes: Vec<String>,
}

impl Record {
    fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let named = self.attributes.iter().filter(move |(key, _)| key == name);
        named.filter_map(|(_, value)| value.as_deref()).filter(|value| !value.is_empty())
    }

    fn first<'a>(&'a self, names: &[&'a str]) -> Option<&'a str> {
        names.iter().find_map(|name| self.all(name).next())
    }

    fn is_any(&self, classes: &[&str]) -> bool {
        self.all("objectclass").any(|class| classes.contains(&class.to_ascii_lowercase().as_str()))
    }

    fn kind(&self) -> Result<Kind, &'static str> {
        let is_person = |class: &str| class.to_ascii_lowercase().ends_with("person");
        match () {
            () if self.is_any(&["computer"])
                || self.dn.to_lowercase().contains(",ou=services,") && self.is_any(&["account"]) =>
            {
                Err("it is a machine's account")
            }
            () if self.is_any(&ACCOUNT_CLASSES) || self.all("objectclass").any(is_person) => Ok(Kind::Person),
            () if self.is_any(&GROUP_CLASSES) => Ok(Kind::Group),
            // A file has no schema, but any class that derives from `person` must have a surname.
            () if self.first(&["sn"]).is_some() => Ok(Kind::Person),
            () => Err("it is neither a person nor a group"),
        }
    }

    /// When the account expires. One that is disabled gets a time in the past, so that it does not become usable by the
    /// import.
    fn expiry(&self) -> Option<String> {
        let number = |name| self.first(&[name])?.parse::<i64>().ok();
        let is_disabled = number("useraccountcontrol").is_some_and(|flags| flags & 2 != 0)
            || self.first(&["nsaccountlock"]).is_some_and(|value| value.eq_ignore_ascii_case("true"))
            || self.first(&["pwdaccountlockedtime"]).is_some();
        let unix = number("shadowexpire").filter(|days| *days >= 0).map(|days| days.saturating_mul(86_400));
        // Active Directory counts tenths of a microsecond since 1601. Zero and the largest value both mean never.
        let windows =
            number("accountexpires").filter(|ticks| *ticks > 0).map(|ticks| ticks / 10_000_000 - 11_644_473_600);
        let counted =
            unix.or(windows).and_then(|second| Timestamp::from_second(second).ok()).map(|time| time.to_string());
        is_disabled
            .then(|| DISABLED.to_owned())
            .or_else(|| self.first(&["accountexpire"]).map(str::to_owned))
            .or(counted)
    }

    fn mail(&self) -> Option<Vec<&str>> {
        let mut seen = HashSet::new();
        Some(self.all("mail").filter(|address| seen.insert(address.to_lowercase())).collect::<Vec<_>>())
            .filter(|all| !all.is_empty())
    }

    fn spec(&self, kind: Kind, name: &str) -> Value {
        let number = |attribute| {
            self.first(&[attribute]).map(|text| text.parse::<i64>().map_or_else(|_| json!(text), Value::from))
        };
        if kind == Kind::Group {
            return json!({"mail": self.mail(), "posixAttributes": number("gidnumber").map(|gid| json!({"gidnumber": gid}))});
        }
        let attributes = json!({
            "displayname": self.first(&["displayname", "cn"]).unwrap_or(name),
            "legalname": self.first(&["legalname"]),
            "mail": self.mail(),
            "accountValidFrom": self.first(&["accountvalidfrom"]),
            "accountExpire": self.expiry(),
        });
        // Kanidm uses an account's gidnumber as its uid too. The uid is the one to keep, since it owns the files.
        let posix = number("uidnumber").map(|uid| json!({"gidnumber": uid, "loginshell": self.first(&["loginshell"])}));
        let disabled = self.first(&["disabled"]).filter(|value| value.eq_ignore_ascii_case("true")).map(|_| true);
        json!({"personAttributes": attributes, "posixAttributes": posix, "disabled": disabled})
    }
}

/// A name in ASCII, which is all that Kanidm takes.
///
/// A group also loses its punctuation. A person's name is what they log in with, so that is not guessed at.
pub(crate) fn entry_name(kind: Kind, given: &str) -> String {
    let ascii = deunicode::deunicode(given).to_lowercase();
    let is_kept = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if kind == Kind::Person || ascii.chars().all(|c| is_kept(c) || c == ' ') {
        return ascii.replace(' ', "-");
    }
    ascii.split(|c| !is_kept(c)).filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-")
}

/// A DN as directories compare them.
fn normalize_dn(dn: &str) -> String {
    dn.to_lowercase()
        .split_inclusive([',', '='])
        .map(|part| part.replace(" ,", ",").replace(" =", "=").trim().to_owned())
        .collect()
}

fn remove_nulls(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.retain(|_, field| !field.is_null());
        fields.values_mut().for_each(remove_nulls);
    }
}

/// What admission would deny first.
fn first_denial(kind: Kind, manifest: &Value) -> Option<Finding> {
    let meta = decode(manifest, "metadata").unwrap_or_default();
    let name = manifest["metadata"]["name"].as_str()?;
    match Spec::decode(kind, manifest) {
        Ok(spec) => check_identity(&meta, &Target::of("default", name, &manifest["spec"]), &spec, None)
            .into_iter()
            .find(Finding::is_error),
        Err(error) => Some(error.into()),
    }
}

/// A record that is imported.
struct Converted<'a> {
    record: &'a Record,
    kind: Kind,
    /// Its name in Kanidm.
    name: String,
    manifest: Value,
}

struct Importer<'a> {
    kanidm: &'a str,
    notes: Vec<String>,
    /// The line of the record that has each name, resource name, address and number. Kanidm wants those unique.
    taken: HashMap<String, usize>,
}

impl Importer<'_> {
    fn note(&mut self, record: &Record, what: &str) {
        self.notes.push(format!("line {}, {}: {what}", record.line, record.dn.escape_debug()));
    }

    /// Makes a record's manifest, without members, or says why the record is left out.
    fn convert<'a>(&mut self, record: &'a Record) -> Result<Converted<'a>, String> {
        let kind = record.kind()?;
        let keys: &[_] = if kind == Kind::Person { &["uid", "samaccountname"] } else { &["cn", "samaccountname"] };
        let given = record.first(keys).ok_or_else(|| format!("it has no {}", keys[0]))?;
        let name = entry_name(kind, given);
        if reserved::is_built_in(&name) {
            return Err("Kanidm has a built-in entry of that name, and joining it can make an administrator".to_owned());
        }
        let resource = name.replace(['_', '.'], "-").trim_end_matches('-').to_owned();
        let mut spec = record.spec(kind, &name);
        spec["kanidmRef"] = json!({"name": self.kanidm});
        spec["kanidmName"] = json!((resource != name).then_some(&name));
        let mut manifest = json!({
            "apiVersion": "kaniop.rs/v1beta1",
            "kind": kind.name(),
            "metadata": {"name": resource},
            "spec": spec,
        });
        remove_nulls(&mut manifest);
        let names = [format!("name {name}"), format!("name {resource}")];
        if let Some(line) = names.iter().find_map(|name| self.taken.get(name)) {
            return Err(format!("the record on line {line} has the name {name}"));
        }

        let mail = if kind == Kind::Person { "/spec/personAttributes/mail" } else { "/spec/mail" };
        let mut left_out = vec![];
        let mut unique_values = Vec::from(names);
        for (path, word) in [(mail, "mail"), ("/spec/posixAttributes", "posixAttributes")] {
            let values = manifest
                .pointer(path)
                .map(|value| value.as_array().cloned().unwrap_or_else(|| vec![value["gidnumber"].clone()]));
            let values: Vec<_> = values.into_iter().flatten().map(|value| value.to_string().to_lowercase()).collect();
            let clash = values
                .iter()
                .find_map(|value| Some(format!("the record on line {} has {value}", self.taken.get(value)?)));
            match clash.or_else(|| {
                first_denial(kind, &manifest).filter(|fault| fault.field.contains(word)).map(|fault| fault.problem)
            }) {
                Some(why) => {
                    let parent =
                        path.rsplit_once('/').and_then(|(parent, _)| manifest.pointer_mut(parent)?.as_object_mut());
                    parent.map(|fields| fields.remove(word));
                    left_out.push(format!("{word} left out: {why}"));
                }
                None => unique_values.extend(values),
            }
        }
        if let Some(fault) = first_denial(kind, &manifest) {
            return Err(fault.problem);
        }
        self.taken.extend(unique_values.into_iter().map(|value| (value, record.line)));
        left_out.extend((name != given.to_lowercase()).then(|| format!("renamed to {name}")));
        for what in left_out {
            self.note(record, &what);
        }
        Ok(Converted { record, kind, name, manifest })
    }
}

/// Makes a manifest of each person and group in an LDIF file, for the Kanidm with this name.
pub fn import(file: &[u8], kanidm: &str) -> Result<Import, SyntaxError> {
    Ok(convert_all(&ldif::parse(file)?, kanidm))
}

/// The same for a CSV file with a row for each person.
pub fn import_csv(file: &[u8], columns: &Columns, kanidm: &str) -> Result<Import, TableError> {
    let (records, notes) = table::parse(file, columns)?;
    let mut import = convert_all(&records, kanidm);
    import.notes.extend(notes);
    Ok(import)
}

fn convert_all(records: &[Record], kanidm: &str) -> Import {
    let mut importer = Importer { kanidm, notes: vec![], taken: HashMap::new() };
    // Persons go first, so that one keeps its name and number even if its private group comes earlier in the file.
    let (persons, others): (Vec<_>, Vec<_>) = records.iter().partition(|record| record.kind() == Ok(Kind::Person));
    let mut converted = vec![];
    let mut names = HashMap::new();
    let mut unused = BTreeMap::<&str, usize>::new();
    for record in persons.into_iter().chain(others) {
        match importer.convert(record) {
            Ok(each) => {
                let uid = record.first(&["uid", "samaccountname"]).filter(|_| each.kind == Kind::Person);
                names.extend(uid.map(|uid| (uid.to_lowercase(), each.name.clone())));
                names.insert(normalize_dn(&record.dn), each.name.clone());
                converted.push(each);
            }
            Err(why) => importer.note(record, &format!("left out: {why}")),
        }
    }

    for Converted { record, kind, manifest, .. } in &mut converted {
        let is_unused = |(name, value): &&(String, Option<String>)| {
            value.is_none() || !USED_ATTRIBUTES.split(' ').any(|used| used == name)
        };
        for name in record.attributes.iter().filter(is_unused).map(|(name, _)| name.as_str()).collect::<BTreeSet<_>>() {
            *unused.entry(name).or_default() += 1;
        }
        if *kind == Kind::Group {
            let mut members = BTreeSet::new();
            for member in ["member", "uniquemember", "memberuid"].into_iter().flat_map(|name| record.all(name)) {
                match names.get(&normalize_dn(member.split("#'").next().unwrap_or(member))) {
                    Some(name) => drop(members.insert(name)),
                    None => {
                        importer
                            .note(record, &format!("member {} left out: it is not imported", member.escape_debug()));
                    }
                }
            }
            manifest["spec"]["members"] = json!(members);
        }
    }
    importer.notes.extend(
        unused.into_iter().map(|(name, count)| format!("attribute {name} left out, in {count} of the entries")),
    );
    Import { manifests: converted.into_iter().map(|each| each.manifest).collect(), notes: importer.notes }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_class_of_person_and_any_name_of_a_group_comes_in() {
        let file = "dn: uid=a\nobjectClass: OpenLDAPperson\nuid: a\n\n\
                    dn: uid=zoë\nobjectClass: acmeEmployee\nuid: Zoë\nsn: Z\n\n\
                    dn: cn=1\nobjectClass: posixGroup\ncn: Geschäftsführung\nmemberUid: zoë\n\n\
                    dn: cn=2\nobjectClass: groupOfNames\ncn: Отдел продаж\nmember: uid=a\n\n\
                    dn: cn=3\nobjectClass: groupOfNames\ncn: R&D (北京)\nmember: cn=1\n";
        let Import { manifests, notes } = import(file.as_bytes(), "idm").unwrap();
        let show = |each: &Value| format!("{} {}", each["metadata"]["name"], each["spec"]["members"]).replace('"', "");
        assert_eq!(
            manifests.iter().map(show).collect::<Vec<_>>(),
            ["a null", "zoe null", "geschaftsfuhrung [zoe]", "otdel-prodazh [a]", "r-d-bei-jing [geschaftsfuhrung]"]
        );
        assert!(notes.contains(&"line 10, cn=1: renamed to geschaftsfuhrung".to_owned()), "{notes:#?}");
    }

    #[test]
    fn an_ordinary_directory_gives_what_admission_takes_and_a_list_of_the_rest() {
        let Import { manifests, notes } = import(include_bytes!("../../tests/samples/directory.ldif"), "idm").unwrap();
        let specs: Vec<_> = manifests
            .iter()
            .map(|manifest| {
                format!("{} {}", manifest["metadata"]["name"], manifest["spec"])
                    .replace('"', "")
                    .replace("kanidmRef:{name:idm},", "")
            })
            .collect();
        let expected = [
            "zoe-example {kanidmName:zoe.example,personAttributes:{displayname:Zoë Example,mail:[zoe@example.com]},posixAttributes:{gidnumber:1001,loginshell:/bin/bash}}",
            "former {personAttributes:{accountExpire:1970-01-01T00:00:00Z,displayname:Former Example}}",
            "temp {personAttributes:{accountExpire:2024-10-04T00:00:00Z,displayname:temp}}",
            "wiki-editors {members:[former,ops,zoe.example]}",
            "ops {members:[temp],posixAttributes:{gidnumber:2000}}",
        ];
        assert_eq!(specs, expected);
        for expected in [
            "ou=people,dc=example,dc=com: left out: it is neither a person nor a group",
            "mail left out: the record on line 7 has \"zoe@example.com\"",
            "posixAttributes left out: Kanidm does not give out the id 500",
            "uid=admin,ou=people,dc=example,dc=com: left out: ",
            "cn=temp,ou=groups,dc=example,dc=com: left out: the record on line 28 has the name temp",
            "renamed to wiki-editors",
            "member uid=admin,ou=people,dc=example,dc=com left out",
            "attribute userpassword left out, in 1 of the entries",
        ] {
            assert!(notes.iter().any(|note| note.contains(expected)), "{expected} is not in {notes:#?}");
        }
    }
}
