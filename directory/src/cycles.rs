//! Groups that are, through others, members of themselves.
//!
//! Kanidm works out a group's groups from those of its parents. In a cycle these confirm one another, so a group that
//! has been taken out of another stays in it until the cycle is broken.

use std::collections::{BTreeSet, HashSet};

use kaniward_api::identity::bare_name;

use crate::{
    access::{Entries, Graph},
    built_in::HIGH_PRIVILEGE,
    entry::Entry,
    schema::{Attribute, Class},
};

/// The names of the groups that are in a cycle. Kanidm's own, which is harmless, is left out.
pub fn cyclic_groups(entries: &Entries) -> BTreeSet<String> {
    let graph = Graph::new(entries);
    let is_cyclic = |group: &&Entry| {
        let holders = graph.access(group.name()).into_iter().flat_map(|access| access.holders().collect::<Vec<_>>());
        let above: HashSet<_> = holders.map(Entry::name).collect();
        group.names(Attribute::Member).any(|member| above.contains(member))
    };
    let groups = entries.values().filter(|entry| entry.is(Class::Group) && entry.name() != HIGH_PRIVILEGE);
    groups.filter(is_cyclic).map(|group| group.name().to_owned()).collect()
}

/// Keeps of each entry's `MemberOf` only the groups that a cycle holds it in, and that no list of members explains.
pub fn keep_groups_of_cycles(entries: Entries) -> Entries {
    let (claims, mut entries): (Vec<_>, Entries) = entries
        .into_iter()
        .map(|(name, entry)| {
            let claim = entry.is(Class::Group).then(|| (name.clone(), entry.to_vec(Attribute::MemberOf)));
            (claim, (name, entry.without(Attribute::MemberOf)))
        })
        .unzip();
    let cyclic = cyclic_groups(&entries);
    let graph = Graph::new(&entries);
    let left_over = |(name, mut groups): (String, Vec<String>)| {
        let listed: HashSet<_> = graph.access(&name)?.holders().map(Entry::name).collect();
        groups.retain(|group| !listed.contains(bare_name(group).as_str()));
        Some((name, groups))
    };
    let kept: Vec<_> =
        claims.into_iter().flatten().filter(|(name, _)| cyclic.contains(name)).filter_map(left_over).collect();
    for (name, groups) in kept {
        entries.entry(name).and_modify(|entry| *entry = entry.clone().with(Attribute::MemberOf, &groups));
    }
    entries
}
