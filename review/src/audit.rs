//! Questions about a live directory, each answered with a table.

use std::{
    collections::{BTreeMap, HashSet},
    hash::BuildHasher,
    io,
};

use jiff::Timestamp;
use kaniward_api::identity::{Spec, bare_name};
use kaniward_directory::{Access, Attribute, Class, Entry, Grant, Graph, Validity, built_in};

use crate::{
    directory::{Directory, noun},
    plan::describe,
};

/// An answer.
#[derive(Debug, PartialEq, Eq)]
pub struct Table {
    /// The names of its columns.
    pub columns: &'static [&'static str],
    /// Its rows.
    pub rows: Vec<Vec<String>>,
}

impl Table {
    /// With a row of headings.
    pub fn to_csv(&self) -> io::Result<String> {
        let mut writer = csv::Writer::from_writer(vec![]);
        writer.write_record(self.columns)?;
        for row in &self.rows {
            writer.write_record(row.iter().map(|cell| as_text(cell)))?;
        }
        io::read_to_string(&writer.into_inner().map_err(csv::IntoInnerError::into_error)?[..])
    }
}

/// A spreadsheet would run a cell that starts like a formula.
fn as_text(cell: &str) -> String {
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@']) || cell.starts_with(['\t', '\r']);
    if is_formula { format!("'{cell}") } else { cell.to_owned() }
}

/// What one account can reach and why, or what every account can.
pub fn access(directory: &Directory, account: Option<&str>, now: Timestamp) -> Result<Table, String> {
    let name = account.map(bare_name);
    let accounts = || directory.accounts().filter(|entry| name.as_ref().is_none_or(|name| entry.name() == name));
    if let Some(name) = name.as_ref().filter(|_| accounts().next().is_none()) {
        return Err(format!("Kanidm {} has no person or service account {name:?}", directory.kanidm));
    }
    Ok(grants(directory, accounts(), now, |_| true))
}

/// Who can log in to an OAuth2 client, and with which scopes and claims.
pub fn client(directory: &Directory, client: &str, now: Timestamp) -> Result<Table, String> {
    let name = bare_name(client);
    if !directory.entries.get(&name).is_some_and(|entry| entry.is(Class::OAuth2Client)) {
        return Err(format!("Kanidm {} has no OAuth2 client {name:?}", directory.kanidm));
    }
    let is_for_it = |grant: Grant<'_>| matches!(grant, Grant::Client(own) | Grant::SupplementaryScopes(own) | Grant::Claim(own, _) if own == name);
    Ok(grants(directory, directory.accounts(), now, is_for_it))
}

/// Who is in an admin group, or manages an entry. Kaniward's own accounts are among them.
pub fn admins(directory: &Directory, now: Timestamp) -> Table {
    let accounts = directory.entries.values().filter(|entry| entry.is(Class::Account));
    grants(directory, accounts, now, |grant| matches!(grant, Grant::Admin(_) | Grant::Manager(_)))
}

fn grants<'a>(
    directory: &'a Directory,
    accounts: impl Iterator<Item = &'a Entry>,
    now: Timestamp,
    is_wanted: impl Fn(Grant<'_>) -> bool,
) -> Table {
    let graph = Graph::new(&directory.entries);
    let rows_of = |access: Access<'_, '_>| {
        let mut grants: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (right, holder) in access.rights().into_iter().filter(|(right, _)| is_wanted(right.grant)) {
            grants.entry((right.grant, holder)).or_default().extend(right.value.map(str::to_owned));
        }
        let account = access.entry();
        let row = |((grant, holder), values): (_, Vec<_>)| {
            let path = access.path(holder);
            // The groups that an admin group is in by itself say nothing new.
            let is_implied = matches!(grant, Grant::Admin(_))
                && path.iter().rev().skip(1).any(|group| built_in::is_admin_group(group));
            (!is_implied).then(|| {
                vec![account.name().to_owned(), state(account, now), describe(grant, &values), path.join(" → ")]
            })
        };
        grants.into_iter().filter_map(row).collect::<Vec<_>>()
    };
    let rows = accounts.filter_map(|account| graph.access(account.name())).flat_map(rows_of).collect();
    Table { columns: &["account", "state", "access", "through"], rows }
}

fn state(account: &Entry, now: Timestamp) -> String {
    match Validity::of(account, now) {
        Validity::Valid => "active",
        Validity::NotBefore(_) => "not yet valid",
        Validity::Expired(_) if account.is_disabled() => "disabled",
        Validity::Expired(_) => "expired",
    }
    .to_owned()
}

/// The persons who have no credential, or who can log in with a password alone.
///
/// An entry does not show what its password comes with, so `password_only` has the UUIDs of those.
pub fn credentials(directory: &Directory, password_only: &HashSet<&str, impl BuildHasher>, now: Timestamp) -> Table {
    let row = |person: &Entry| {
        let finding = if password_only.contains(person.uuid()) {
            "no second factor"
        } else if !person.has_credential() {
            "no credential"
        } else {
            return None;
        };
        Some(vec![person.name().to_owned(), state(person, now), finding.to_owned()])
    };
    let rows = directory.accounts().filter(|entry| entry.is(Class::Person)).filter_map(row).collect();
    Table { columns: &["account", "state", "finding"], rows }
}

/// The accounts, and the API tokens of resources, that stop working between two times. The soonest comes first.
pub fn expiring(directory: &Directory, now: Timestamp, until: Timestamp) -> Table {
    let account = |entry: &Entry| Some((entry.time(Attribute::Expire)?, entry.name().to_owned(), "account".to_owned()));
    let mut all: Vec<_> = directory.accounts().filter_map(account).collect();
    for resource in &directory.resources {
        all.extend(resource.status.api_tokens.iter().flatten().filter_map(|token| {
            let time = token.expiry.as_ref()?.parse().ok()?;
            Some((time, resource.target.entry.clone(), format!("API token {}", token.label)))
        }));
    }
    all.retain(|(time, ..)| (now..=until).contains(time));
    all.sort();
    let rows = all.into_iter().map(|(time, account, what)| vec![time.to_string(), account, what]).collect();
    Table { columns: &["expires", "account", "what"], rows }
}

/// The entries that no resource has, and the members and SSH keys that no resource lists and Kanidm did not start with.
pub fn unmanaged(directory: &Directory) -> Table {
    let owners = directory.owners();
    let original = built_in::entries();
    let mut rows = vec![];
    for (name, entry) in directory.entries.iter().filter(|(name, _)| !directory.is_kaniwards(name)) {
        let owner = owners.get(name.as_str());
        if let Some(kind) = entry.kind().filter(|_| owner.is_none() && !entry.is_built_in()) {
            rows.push(vec![noun(kind).to_owned(), name.clone(), String::new()]);
        }
        let listed = match owner.map(|owner| &owner.spec) {
            Some(Ok(Spec::Group(group))) => group.members.as_deref().unwrap_or_default(),
            _ => &[],
        };
        let original = original.get(name).into_iter().flat_map(|group| group.all(Attribute::Member));
        let expected: HashSet<_> = listed.iter().map(String::as_str).chain(original).map(bare_name).collect();
        let is_expected = |member: &&str| {
            expected.contains(*member)
                || directory.is_kaniwards(member)
                || directory.entries.get(*member).is_some_and(|entry| expected.contains(entry.uuid()))
        };
        let others = entry.names(Attribute::Member).filter(|member| !is_expected(member));
        rows.extend(others.map(|member| vec!["membership".to_owned(), member.to_owned(), name.clone()]));
        let spec = owner.and_then(|owner| owner.spec.as_ref().ok());
        let is_listed = |tag: &&str| spec.and_then(Spec::ssh_public_keys).is_some_and(|keys| keys.contains_key(*tag));
        let keys = entry.ssh_keys().map(|(tag, _)| tag).filter(|tag| !is_listed(tag));
        rows.extend(keys.map(|tag| vec![format!("SSH key {tag}"), name.clone(), String::new()]));
        let held = entry.names(Attribute::MemberOf);
        rows.extend(held.map(|group| vec!["membership held by a cycle".to_owned(), name.clone(), group.to_owned()]));
    }
    Table { columns: &["kind", "name", "group"], rows }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{self, NOW, PAST, SOON, group, live, person};

    fn lines(table: &Table) -> Vec<String> {
        table.rows.iter().map(|row| row.join("|")).collect()
    }

    #[test]
    fn each_question_has_its_answer() {
        let expiring = |name, time| person(name, &json!({"personAttributes": {"accountExpire": time}}));
        let ada = expiring("ada", SOON);
        let listed = group("sales", &["ada"], &json!({}));
        let made = [
            ada.clone(),
            expiring("eve", PAST),
            group("sales", &["ada", "eve"], &json!({})),
            group("idm_admins", &["sales"], &json!({})),
            testing::client("wiki", &[("sales", "email openid")], &json!({})),
        ];
        let directory = live(&made, &[(&ada, true), (&listed, true)]);
        let reach =
            ["ada|active|admin rights (idm_admins)|sales → idm_admins", "ada|active|wiki (email, openid)|sales"];
        assert_eq!(lines(&access(&directory, Some("Ada@idm.example.com"), NOW).unwrap()), reach);
        assert_eq!(
            lines(&client(&directory, "wiki", NOW).unwrap()),
            [reach[1], "eve|expired|wiki (email, openid)|sales"]
        );
        let names: Vec<_> = admins(&directory, NOW).rows.into_iter().map(|row| row[0].clone()).collect();
        assert_eq!(names, ["ada", "admin", "eve", "idm_admin"]);
        assert_eq!(lines(&expiring_within(&directory, 30)), ["2027-01-20T00:00:00Z|ada|account"]);
        assert_eq!(lines(&expiring_within(&directory, 1)), [""; 0]);
        let weak = credentials(&directory, &HashSet::from(["ada"]), NOW);
        assert_eq!(lines(&weak), ["ada|active|no second factor", "eve|expired|no credential"]);
        let strays = ["person|eve|", "membership|sales|idm_admins", "membership|eve|sales", "client|wiki|"];
        assert_eq!(lines(&unmanaged(&directory)), strays);
        assert!(access(&directory, Some("sales"), NOW).unwrap_err().contains("no person or service account \"sales\""));
        assert!(client(&directory, "ada", NOW).unwrap_err().contains("no OAuth2 client \"ada\""));
    }

    fn expiring_within(directory: &Directory, days: i64) -> Table {
        expiring(directory, NOW, NOW + jiff::SignedDuration::from_hours(24 * days))
    }

    #[test]
    fn no_cell_becomes_a_formula() {
        let row = ["=1+1", " @x", "-2,\"3\"", "a=b"].map(str::to_owned).to_vec();
        let table = Table { columns: &["a", "b", "c", "d"], rows: vec![row] };
        assert_eq!(table.to_csv().unwrap(), "a,b,c,d\n'=1+1,' @x,\"'-2,\"\"3\"\"\",a=b\n");
    }
}
