//! Comparing every account's access in two states of a directory.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use jiff::Timestamp;
use kaniward_directory::{Access, Attribute, Class, Entry, Grant, Graph, Right, SETTINGS, Validity, built_in};

use super::{
    model::{AccessChange, Account, Action, Verb},
    simulate::Outcome,
};
use crate::directory::Directory;

/// What is the same for all accounts on one line.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Line<'a> {
    verb: Verb,
    subject: Subject<'a>,
    values: Vec<String>,
    /// For an account that does not work yet, when it will.
    start: Option<Timestamp>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Subject<'a> {
    /// The account itself, with the words that lead to a time.
    Account(&'static str),
    Grant(Grant<'a>),
    Policy(Attribute),
}

#[derive(Default)]
struct Lines<'a>(BTreeMap<Line<'a>, Vec<Account>>);

/// What happens to known accounts, and what may happen to others.
pub fn between(before: &Directory, outcome: &Outcome, now: Timestamp) -> (Vec<AccessChange>, Vec<AccessChange>) {
    let after = &outcome.directory;
    let old_graph = Graph::new(&before.entries);
    let new_graph = Graph::new(&after.entries);
    let affected = &old_graph.affected_by(&new_graph) | &new_graph.affected_by(&old_graph);
    let deleted = outcome.changes.iter().filter(|change| change.action == Action::Delete);
    let deleted: HashSet<_> = deleted.map(|change| change.name.as_str()).collect();

    let mut known = Lines::default();
    let accounts: BTreeSet<_> = before.accounts().chain(after.accounts()).map(Entry::name).collect();
    for name in accounts.into_iter().filter(|name| affected.contains(name) || deleted.contains(name)) {
        let is_account = |access: &Access<'_, '_>| !access.entry().is(Class::Group);
        let old = old_graph.access(name).filter(is_account);
        let new = new_graph.access(name).filter(is_account);
        if deleted.contains(name) && old.is_some() {
            known.add(Verb::Deleted, Subject::Account(""), vec![], name, &[]);
        } else if let Some((old, new)) = old.as_ref().zip(new.as_ref()) {
            known.compare_validity(old.entry(), new.entry(), now);
        }
        let works = |access: &Access<'_, '_>| !matches!(Validity::of(access.entry(), now), Validity::Expired(_));
        known.compare(name, old.filter(works).as_ref(), new.filter(works).as_ref(), now);
    }

    let mut unknown = Lines::default();
    for name in before.incomplete.union(&after.incomplete) {
        let old = old_graph.access(name).filter(|_| before.incomplete.contains(name));
        let new = new_graph.access(name).filter(|_| after.incomplete.contains(name));
        unknown.compare(name, old.as_ref(), new.as_ref(), now);
    }
    (known.finish(), unknown.finish())
}

impl<'a> Lines<'a> {
    fn add(&mut self, verb: Verb, subject: Subject<'a>, values: Vec<String>, name: &str, path: &[&str]) {
        self.push(Line { verb, subject, values, start: None }, name, path);
    }

    fn push(&mut self, line: Line<'a>, name: &str, path: &[&str]) {
        let account = Account { name: name.to_owned(), path: path.iter().map(ToString::to_string).collect() };
        self.0.entry(line).or_default().push(account);
    }

    fn compare(&mut self, name: &str, old: Option<&Access<'_, 'a>>, new: Option<&Access<'_, 'a>>, now: Timestamp) {
        let had = old.map(Access::rights).unwrap_or_default();
        let has = new.map(Access::rights).unwrap_or_default();
        if let Some(new) = new {
            let start =
                if let Validity::NotBefore(start) = Validity::of(new.entry(), now) { Some(start) } else { None };
            self.add_rights(Verb::Gains, name, new, has.iter().filter(|(right, _)| !had.contains_key(right)), start);
        }
        if let Some(old) = old {
            self.add_rights(Verb::Loses, name, old, had.iter().filter(|(right, _)| !has.contains_key(right)), None);
        }
        if let Some((old, new)) = old.zip(new) {
            self.compare_policy(name, old, new);
        }
    }

    fn add_rights<'r>(
        &mut self,
        verb: Verb,
        name: &str,
        access: &Access<'_, 'a>,
        rights: impl Iterator<Item = (&'r Right<'a>, &'r usize)>,
        start: Option<Timestamp>,
    ) where
        'a: 'r,
    {
        let mut grants: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (right, holder) in rights {
            grants.entry((right.grant, *holder)).or_default().extend(right.value.map(str::to_owned));
        }
        let admin = |(grant, _): &(Grant<'a>, usize)| if let Grant::Admin(group) = grant { Some(*group) } else { None };
        let admin_groups: Vec<_> = grants.keys().filter_map(admin).collect();
        for ((grant, holder), values) in grants {
            let path = access.path(holder);
            // Whoever joins idm_admins joins a dozen groups with it, which would bury the line that matters.
            let on_the_way = || path.iter().copied().chain([name]).filter(|group| Grant::Admin(group) != grant);
            let is_implied = matches!(grant, Grant::Admin(_))
                && on_the_way().any(|group| built_in::is_admin_group(group) && admin_groups.contains(&group));
            if !is_implied {
                self.push(Line { verb, subject: Subject::Grant(grant), values, start }, name, &path);
            }
        }
    }

    fn compare_policy(&mut self, name: &str, old: &Access<'_, 'a>, new: &Access<'_, 'a>) {
        let old_policies = old.policies();
        let new_policies = new.policies();
        for setting in &SETTINGS {
            let was = setting.among(&old_policies);
            let is = setting.among(&new_policies);
            if was.value == is.value {
                continue;
            }
            let is_weaker = setting.weakens(was.value, is.value);
            // A policy weakens because the group that was strictest no longer is, unless there was none.
            let path = match (was.group, is.group) {
                (Some(group), _) if is_weaker => old.path_to(group),
                (_, Some(group)) => new.path_to(group),
                (group, None) => old.path_to(group.unwrap_or_default()),
            };
            let values = vec![setting.show(was.value), setting.show(is.value)];
            let verb = if is_weaker { Verb::WeakerPolicy } else { Verb::StrongerPolicy };
            self.add(verb, Subject::Policy(setting.attribute), values, name, &path);
        }
        let was = old.attested_devices();
        let is = new.attested_devices();
        if was != is {
            let is_stronger = is.as_ref().is_some_and(|is| was.as_ref().is_none_or(|was| is.is_subset(was)));
            let show =
                |devices: Option<BTreeSet<_>>| devices.map_or("any device".to_owned(), |list| format!("{list:?}"));
            let verb = if is_stronger { Verb::StrongerPolicy } else { Verb::WeakerPolicy };
            self.add(verb, Subject::Policy(Attribute::AttestationCaList), vec![show(was), show(is)], name, &[]);
        }
    }

    fn compare_validity(&mut self, old: &Entry, new: &Entry, now: Timestamp) {
        let was = Validity::of(old, now);
        let is = Validity::of(new, now);
        let end = new.time(Attribute::Expire).filter(|end| old.time(Attribute::Expire) != Some(*end));
        let (verb, words, time) = match (was, is, end) {
            (Validity::Expired(_), Validity::Expired(_), _) => return,
            (_, Validity::Expired(_), _) if new.is_disabled() => (Verb::LockedOut, "", None),
            (_, Validity::Expired(end), _) => (Verb::LockedOut, "since", Some(end)),
            (Validity::Valid, Validity::NotBefore(start), _) => (Verb::LockedOut, "until", Some(start)),
            (_, Validity::NotBefore(start), _) if was != is => (Verb::Unlocked, "at", Some(start)),
            _ if was != is => (Verb::Unlocked, "", None),
            (_, _, Some(end)) if old.time(Attribute::Expire).is_some_and(|old| old < end) => {
                (Verb::Unlocked, "until", Some(end))
            }
            (_, _, Some(end)) => (Verb::LockedOut, "from", Some(end)),
            (_, _, None) => return,
        };
        self.add(verb, Subject::Account(words), Vec::from_iter(time.map(|time| time.to_string())), new.name(), &[]);
    }

    fn finish(self) -> Vec<AccessChange> {
        let change = |(line, accounts): (Line<'_>, _)| {
            let Line { verb, subject, values, start } = line;
            let (type_, target, claim, description) = match subject {
                Subject::Account(words) => {
                    ("account", "", None, format!("{words} {}", values.concat()).trim().to_owned())
                }
                Subject::Policy(attribute) => {
                    let field = attribute.field().unwrap_or_default();
                    ("policy", field, None, format!("({field}: {})", values.join(" → ")))
                }
                Subject::Grant(grant) => {
                    let (type_, target, claim) = parts(grant);
                    let start = start.map(|start| format!(" from {start}")).unwrap_or_default();
                    (type_, target, claim, describe(grant, &values) + &start)
                }
            };
            let claim = claim.map(str::to_owned);
            AccessChange { change: verb, type_, target: target.to_owned(), claim, values, description, accounts }
        };
        self.0.into_iter().map(change).collect()
    }
}

/// A grant's type, target and claim in JSON.
fn parts(grant: Grant<'_>) -> (&'static str, &str, Option<&str>) {
    match grant {
        Grant::Admin(group) => ("admin", group, None),
        Grant::Manager(entry) => ("manager", entry, None),
        Grant::BuiltIn(group) => ("built-in", group, None),
        Grant::Client(client) => ("client", client, None),
        Grant::SupplementaryScopes(client) => ("supplementary-scopes", client, None),
        Grant::Claim(client, claim) => ("claim", client, Some(claim)),
        Grant::PosixLogin => ("posix-login", "", None),
        Grant::PosixGroup(group) => ("posix-group", group, None),
    }
}

/// A grant with its values, in words.
pub fn describe(grant: Grant<'_>, values: &[String]) -> String {
    let values = values.join(", ");
    match grant {
        Grant::Admin(group) => format!("admin rights ({group})"),
        Grant::Manager(entry) => format!("management of {entry}"),
        Grant::BuiltIn(group) => format!("the right of {group}"),
        Grant::Client(client) => format!("{client} ({values})"),
        Grant::SupplementaryScopes(client) => format!("{client} (supplementary: {values})"),
        Grant::Claim(client, claim) => format!("{client} (claim {claim}: {values})"),
        Grant::PosixLogin => "POSIX login".to_owned(),
        Grant::PosixGroup(group) => format!("POSIX group {group}"),
    }
}
