//! Telling a Helm template from a manifest with a fault.

use crate::input::{Fault, Position};

/// What follows `{{` in Helm's actions, and in no YAML.
const STARTS: [&str; 14] = [
    ".Values",
    ".Release",
    ".Chart",
    ".Capabilities",
    "$",
    "include ",
    "template ",
    "tpl ",
    "required ",
    "toYaml ",
    "if ",
    "range ",
    "with ",
    "define ",
];

fn first_action(text: &str) -> Option<usize> {
    let is_action = |rest: &str| STARTS.iter().any(|start| rest.trim_start_matches(['-', ' ']).starts_with(start));
    text.match_indices("{{").map(|(offset, _)| offset).find(|offset| is_action(&text[offset + 2..]))
}

pub fn has_action(text: &str) -> bool {
    first_action(text).is_some()
}

/// The one thing to say about a text that has an action.
pub fn fault(text: &str) -> Option<Fault> {
    let before = &text[..first_action(text)?];
    let line = before.rsplit('\n').next().unwrap_or_default();
    Some(Fault {
        at: Position { line: before.matches('\n').count() + 1, column: line.chars().count() + 1 },
        problem: "this is a Helm template, which has not been rendered".to_owned(),
        remedy: "Pipe the output of `helm template` in, with - as the path",
    })
}
