//! Which row of a table is its header, and which column holds which field.

use std::{collections::BTreeMap, str::FromStr};

use csv::StringRecord;

/// What a column can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Field {
    Name,
    DisplayName,
    FirstName,
    LastName,
    LegalName,
    Mail,
    Groups,
    ValidFrom,
    Expire,
    Disabled,
    GidNumber,
    LoginShell,
}

/// Each field, its name on the command line, and the other headers that mean it, as [`simplified`] gives them.
const FIELDS: [(Field, &str, &[&str]); 12] = [
    (Field::Name, "username", &["login", "loginname", "uid", "account", "accountname", "samaccountname", "kanidmname"]),
    (Field::DisplayName, "displayname", &["fullname", "cn"]),
    (Field::FirstName, "firstname", &["givenname"]),
    (Field::LastName, "lastname", &["surname", "familyname", "sn"]),
    (Field::LegalName, "legalname", &[]),
    (Field::Mail, "mail", &["email", "emailaddress", "workemail"]),
    (Field::Groups, "groups", &["group", "memberof"]),
    (Field::ValidFrom, "accountValidFrom", &["startdate"]),
    (Field::Expire, "accountExpire", &["enddate"]),
    (Field::Disabled, "disabled", &[]),
    (Field::GidNumber, "gidnumber", &["uidnumber"]),
    (Field::LoginShell, "loginshell", &["shell"]),
];

impl Field {
    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        FIELDS[self as usize].1
    }
}

impl FromStr for Field {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        known(text).ok_or_else(|| format!("the fields are {}", FIELDS.map(|(_, name, _)| name).join(", ")))
    }
}

/// The header of the column for each field that the user has mapped. An empty one means that there is none.
pub type Columns = BTreeMap<Field, String>;

/// Without its letter case, spaces and punctuation.
fn simplified(header: &str) -> String {
    header.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

fn known(header: &str) -> Option<Field> {
    let header = simplified(header);
    let found = FIELDS.iter().find(|(_, name, others)| simplified(name) == header || others.contains(&header.as_str()));
    found.map(|(field, ..)| *field)
}

/// The columns that each field has, if this row is the header.
pub fn columns_of(row: &StringRecord, mapped: &Columns) -> BTreeMap<Field, Vec<usize>> {
    let mut columns: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let mut plain_names = vec![];
    for (index, header) in row.iter().enumerate().filter(|(_, header)| !simplified(header).is_empty()) {
        let mut fields: Vec<_> =
            mapped.iter().filter(|(_, own)| simplified(own) == simplified(header)).map(|(field, _)| *field).collect();
        if fields.is_empty() {
            fields.extend(known(header).filter(|field| !mapped.contains_key(field)));
            plain_names.extend((simplified(header) == "name").then_some(index));
        }
        for field in fields {
            columns.entry(field).or_default().push(index);
        }
    }
    // A column that is just called Name is whichever of the two names the table lacks. If it lacks both, nobody can tell.
    let lacking: Vec<_> =
        [Field::Name, Field::DisplayName].into_iter().filter(|field| !columns.contains_key(field)).collect();
    if let [field] = lacking[..]
        && !plain_names.is_empty()
        && !mapped.contains_key(&field)
    {
        columns.insert(field, plain_names);
    }
    columns
}
