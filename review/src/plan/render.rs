//! Plans for a terminal, and for a comment on a pull request.

use std::collections::HashSet;

use kaniward_directory::some_of;

use super::model::{AccessChange, Action, EntryChange, Plan, Verb};
use crate::printable;

/// How many accounts a line names.
const MAX_NAMES: usize = 3;
/// How many persons may be created or deleted before they share a line.
const MAX_PERSONS: usize = 10;
/// GitHub takes 65,536 characters in a comment.
const MAX_MARKDOWN: usize = 60_000;

/// The whole text. Each line starts with `+`, `-`, `~` or `?`, as in a diff.
pub fn to_text(plans: &[Plan]) -> String {
    let bodies: Vec<_> = plans.iter().filter_map(body).map(|lines| lines.join("\n") + "\n\n").collect();
    bodies.concat() + &summary(plans) + "\n"
}

/// The same text in a code block, where no name can be a link, a mention or markup.
pub fn to_markdown(plans: &[Plan]) -> String {
    let bodies: Vec<_> = plans.iter().filter_map(body).collect();
    let lines = bodies.join(&String::new());
    let mut length = 0;
    let fits = |line: &&String| {
        length += line.len() + 1;
        length <= MAX_MARKDOWN
    };
    let shown = &lines[..lines.iter().take_while(fits).count()];
    let text = shown.join("\n");
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    let mut parts = vec![format!("### Kaniward plan\n\n{}\n", summary(plans))];
    parts.extend((!shown.is_empty()).then(|| format!("{fence}diff\n{text}\n{fence}\n")));
    let left_out = lines.len() - shown.len();
    parts.extend(
        (left_out > 0).then(|| format!("**{left_out} more lines do not fit here.** Run the plan to see them.\n")),
    );
    parts.join("\n")
}

fn summary(plans: &[Plan]) -> String {
    if !plans.iter().any(Plan::has_changes) {
        return "No changes.".to_owned();
    }
    let entries = |action| plans.iter().flat_map(|plan| &plan.entries).filter(|entry| entry.action == action).count();
    let accounts = |plan: &Plan| {
        let names = plan.access.iter().flat_map(|change| &change.accounts).map(|account| &account.name);
        names.collect::<HashSet<_>>().len()
    };
    let affected: usize = plans.iter().map(accounts).sum();
    format!(
        "Access changes for {affected} account{}. Entries: {} to create, {} to change, {} to delete.",
        if affected == 1 { "" } else { "s" },
        entries(Action::Create),
        entries(Action::Update),
        entries(Action::Delete)
    )
}

/// Nothing if there is nothing to say.
fn body(plan: &Plan) -> Option<Vec<String>> {
    let found = some_of(plan.found.iter(), MAX_PERSONS);
    let found = (!found.is_empty()).then(|| format!("= {found}"));
    let sections: [(_, Vec<_>); 6] = [
        ("Access", plan.access.iter().map(access_line).collect()),
        ("Accounts that the manifests do not show; --live does", plan.possible.iter().map(possible_line).collect()),
        ("Entries", entry_lines(&plan.entries)),
        (
            "Found in Kanidm, and managed from now on. To delete them through Git, run kaniward adopt",
            Vec::from_iter(found),
        ),
        ("Servers", plan.servers.iter().map(|change| format!("~ {}", change.description)).collect()),
        ("Notes", plan.notes.iter().map(|note| format!("? {note}")).collect()),
    ];
    let mut lines = vec![format!("Kanidm {}", plan.kanidm)];
    for (title, section) in sections.into_iter().filter(|(_, section)| !section.is_empty()) {
        lines.extend([String::new(), format!("{title}:")]);
        lines.extend(section);
    }
    (lines.len() > 1).then(|| lines.iter().map(|line| printable(line)).collect())
}

/// The sign of a line, and its verb for one account, for several, and after "may".
fn words(verb: Verb) -> (char, [&'static str; 3]) {
    match verb {
        Verb::Deleted => ('-', ["is deleted", "are deleted", "be deleted"]),
        Verb::LockedOut => ('-', ["is locked out", "are locked out", "be locked out"]),
        Verb::Unlocked => ('+', ["is unlocked", "are unlocked", "be unlocked"]),
        Verb::Gains => ('+', ["gains", "gain", "gain"]),
        Verb::Loses => ('-', ["loses", "lose", "lose"]),
        Verb::WeakerPolicy => ('~', ["gets a weaker policy", "get a weaker policy", "get a weaker policy"]),
        Verb::StrongerPolicy => ('~', ["gets a stronger policy", "get a stronger policy", "get a stronger policy"]),
    }
}

fn names(change: &AccessChange) -> String {
    some_of(change.accounts.iter().map(|account| &account.name), MAX_NAMES)
}

fn access_line(change: &AccessChange) -> String {
    let (sign, [one, several, _]) = words(change.change);
    let who = match change.accounts.len() {
        1 => format!("{} {one}", names(change)),
        2..=MAX_NAMES => format!("{} {several}", names(change)),
        count => format!("{count} accounts ({}) {several}", names(change)),
    };
    format!("{sign} {who} {}{}", change.description, through(change)).trim_end().to_owned()
}

fn possible_line(change: &AccessChange) -> String {
    let (_, [.., verb]) = words(change.change);
    format!("? whoever is, or is in, {} may {verb} {}{}", names(change), change.description, through(change))
}

/// The end that the paths of a line have in common, after the groups through which they get there.
fn through(change: &AccessChange) -> String {
    let paths = || change.accounts.iter().map(|account| &account.path[..]);
    let first = paths().next().unwrap_or_default();
    let shared = |path: &[String]| path.iter().rev().zip(first.iter().rev()).take_while(|(a, b)| a == b).count();
    let common = paths().map(shared).min().unwrap_or(0);
    let mut ends: Vec<_> = paths().filter_map(|path| path.iter().rev().nth(common)).collect();
    ends.sort();
    ends.dedup();
    let varying = (!ends.is_empty()).then(|| format!("({})", some_of(ends.iter(), MAX_NAMES)));
    let steps: Vec<_> = varying.into_iter().chain(first[first.len() - common..].iter().cloned()).collect();
    if steps.is_empty() { String::new() } else { format!(" through {}", steps.join(" → ")) }
}

fn entry_lines(entries: &[EntryChange]) -> Vec<String> {
    let mut lines = vec![];
    for (action, sign) in [(Action::Delete, '-'), (Action::Release, '-'), (Action::Update, '~'), (Action::Create, '+')]
    {
        let remark = if action == Action::Release { " loses its resource, and stays in Kanidm" } else { "" };
        let (mut persons, others): (Vec<_>, Vec<_>) =
            entries.iter().filter(|entry| entry.action == action).partition(|entry| entry.kind == "person");
        if persons.len() > MAX_PERSONS && matches!(action, Action::Create | Action::Delete) {
            let count = persons.len();
            lines.push(format!(
                "{sign} {count} persons ({})",
                some_of(persons.drain(..).map(|entry| &entry.name), MAX_NAMES)
            ));
        }
        for EntryChange { kind, name, fields, .. } in others.into_iter().chain(persons) {
            lines.push(format!("{sign} {kind} {name}{remark}"));
            lines.extend(fields.iter().map(|field| format!("{sign}   {field}")));
        }
    }
    lines
}
