//! What an account can reach, and through which groups.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use jiff::Timestamp;

use crate::{
    built_in::{self, ALL_ACCOUNTS, ALL_PERSONS, ANONYMOUS},
    entry::{Entry, Map},
    policy,
    schema::{Attribute, Class},
};

/// A directory: its entries by name.
pub type Entries = BTreeMap<String, Entry>;

/// Something that an account can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grant<'a> {
    /// The rights of this built-in group.
    Admin(&'a str),
    /// Setting the members of this group, or the credentials of this service account.
    Manager(&'a str),
    /// The right of this built-in group, such as to read mail addresses.
    BuiltIn(&'a str),
    /// Logging in to this OAuth2 client. The values are the scopes that it may ask for.
    Client(&'a str),
    /// Scopes that this client gets without asking.
    SupplementaryScopes(&'a str),
    /// In the tokens for this client, the claim with this name.
    Claim(&'a str, &'a str),
    /// Logging in to machines.
    PosixLogin,
    /// Being in this group on machines.
    PosixGroup(&'a str),
}

/// A grant, or one of its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Right<'a> {
    /// The grant.
    pub grant: Grant<'a>,
    /// The scope, or the value of the claim.
    pub value: Option<&'a str>,
}

/// Whether an account works at some time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Validity {
    /// It does.
    Valid,
    /// It will from this time on.
    NotBefore(Timestamp),
    /// It did until this time.
    Expired(Timestamp),
}

impl Validity {
    /// That of an account at a time.
    pub fn of(account: &Entry, now: Timestamp) -> Self {
        match (account.time(Attribute::ValidFrom), account.time(Attribute::Expire)) {
            (_, Some(end)) if end < now => Self::Expired(end),
            (Some(start), _) if now < start => Self::NotBefore(start),
            _ => Self::Valid,
        }
    }
}

/// A directory, indexed by who is in which group and by what each group gives.
pub struct Graph<'a> {
    nodes: Vec<Node<'a>>,
    positions: HashMap<&'a str, usize>,
}

struct Node<'a> {
    entry: &'a Entry,
    /// The groups that it is directly in.
    groups: Vec<usize>,
    /// What it and its members get.
    rights: Vec<Right<'a>>,
}

/// The groups of one entry, at any depth, and what they give it.
pub struct Access<'g, 'a> {
    graph: &'g Graph<'a>,
    /// The entry itself and then its groups, the nearest first. Each has the step that led to it.
    steps: Vec<(usize, usize)>,
}

impl<'a> Graph<'a> {
    /// References to entries that do not exist are left out. An entry's own `MemberOf` adds to the lists of members.
    pub fn new(entries: &'a Entries) -> Self {
        let positions: HashMap<_, _> = entries.keys().map(String::as_str).zip(0..).collect();
        let mut nodes: Vec<_> = entries.values().map(|entry| Node { entry, groups: vec![], rights: vec![] }).collect();
        for (position, entry) in entries.values().enumerate() {
            for member in entry.names(Attribute::Member).filter_map(|name| positions.get(name)) {
                nodes[*member].groups.push(position);
            }
            let dynamic = [(Class::Person, ALL_PERSONS), (Class::Account, ALL_ACCOUNTS)];
            let dynamic = dynamic.into_iter().filter(|(class, _)| entry.is(*class));
            nodes[position].groups.extend(dynamic.filter_map(|(_, group)| positions.get(group)));
            nodes[position].groups.extend(entry.names(Attribute::MemberOf).filter_map(|group| positions.get(group)));
            for (holder, right) in rights_from(entry) {
                if let Some(holder) = positions.get(holder) {
                    nodes[*holder].rights.push(right);
                }
            }
        }
        Self { nodes, positions }
    }

    /// That of the entry with this name. The search is breadth first, so each path is a shortest one, and a cycle ends.
    pub fn access(&self, name: &str) -> Option<Access<'_, 'a>> {
        let start = *self.positions.get(name)?;
        let mut steps = vec![(start, 0)];
        let mut seen = HashSet::from([start]);
        let mut next = 0;
        while let Some((node, _)) = steps.get(next) {
            let unseen = self.nodes[*node].groups.iter().filter(|group| seen.insert(**group));
            steps.extend(unseen.map(|group| (*group, next)));
            next += 1;
        }
        Some(Access { graph: self, steps })
    }

    /// The entries that differ in `other` in what they give or in the groups that they are in, and all their members.
    ///
    /// Any entry that neither graph finds affected by the other has the same access in both.
    pub fn affected_by(&self, other: &Self) -> HashSet<&'a str> {
        let differs = |node: &Node<'a>| {
            other.positions.get(node.entry.name()).map(|position| &other.nodes[*position]).is_none_or(|twin| {
                let is_policy_changed = node.entry.is(Class::AccountPolicy) && node.entry != twin.entry;
                let is_entry_changed = !node.entry.is(Class::Group) && node.entry != twin.entry;
                is_policy_changed
                    || is_entry_changed
                    || node.rights != twin.rights
                    || !self.group_names(node).eq(other.group_names(twin))
            })
        };
        let mut members = vec![vec![]; self.nodes.len()];
        for node in &self.nodes {
            for group in &node.groups {
                members[*group].push(node.entry.name());
            }
        }
        let mut pending: Vec<_> =
            self.nodes.iter().filter(|node| differs(node)).map(|node| node.entry.name()).collect();
        let mut affected: HashSet<_> = pending.iter().copied().collect();
        while let Some(name) = pending.pop() {
            let below = self.positions.get(name).into_iter().flat_map(|position| &members[*position]);
            pending.extend(below.filter(|member| affected.insert(**member)));
        }
        affected
    }

    fn group_names(&self, node: &Node<'a>) -> impl Iterator<Item = &'a str> {
        node.groups.iter().map(|group| self.nodes[*group].entry.name())
    }
}

/// The rights that exist because of an entry, each with the name of whoever holds it.
fn rights_from(entry: &Entry) -> Vec<(&str, Right<'_>)> {
    let name = entry.name();
    let plain = |grant| Right { grant, value: None };
    let mut rights = vec![];
    rights.extend(built_in::is_admin_group(name).then(|| (name, plain(Grant::Admin(name)))));
    rights.extend(entry.is(Class::PosixAccount).then(|| (name, plain(Grant::PosixLogin))));
    rights.extend(entry.is(Class::PosixGroup).then(|| (name, plain(Grant::PosixGroup(name)))));
    rights.extend(built_in::gives_lesser_right(name).then(|| (name, plain(Grant::BuiltIn(name)))));
    // That the highest admins manage things goes without saying, as does Kanidm's own choice of a manager.
    let is_obvious = |manager: &&str| {
        ["admin", "idm_admin", "idm_admins", "system_admins"].contains(manager)
            || (entry.is_built_in() && built_in::is_admin_group(manager))
    };
    let managers = entry.names(Attribute::ManagedBy).filter(|manager| !is_obvious(manager));
    rights.extend(managers.map(|manager| (manager, plain(Grant::Manager(name)))));
    for mapping in entry.mappings() {
        let grant = match &mapping.map {
            Map::Scopes => Grant::Client(name),
            Map::SupScopes => Grant::SupplementaryScopes(name),
            Map::Claim(claim) => Grant::Claim(name, claim),
        };
        rights.extend(mapping.values.iter().map(|value| (mapping.group.as_str(), Right { grant, value: Some(value) })));
    }
    rights
}

impl<'a> Access<'_, 'a> {
    /// The entry that it is about.
    pub fn entry(&self) -> &'a Entry {
        self.graph.nodes[self.steps[0].0].entry
    }

    /// The entry itself and then its groups, the nearest first.
    pub fn holders(&self) -> impl Iterator<Item = &'a Entry> {
        self.steps.iter().map(|(node, _)| self.graph.nodes[*node].entry)
    }

    /// Each right, with the position in [`Self::holders`] of the nearest that gives it. Validity is not considered.
    pub fn rights(&self) -> BTreeMap<Right<'a>, usize> {
        let mut rights = BTreeMap::new();
        for (step, (node, _)) in self.steps.iter().enumerate() {
            for right in &self.graph.nodes[*node].rights {
                rights.entry(*right).or_insert(step);
            }
        }
        let entry = self.entry();
        // For a group this is about members that nobody has listed, who may meet any condition.
        if entry.is(Class::Group) {
            return rights;
        }
        let client = |right: &Right<'a>| if let Grant::Client(name) = right.grant { Some(name) } else { None };
        let clients: BTreeSet<_> = rights.keys().filter_map(client).filter(|_| entry.name() != ANONYMOUS).collect();
        rights.retain(|right, _| match right.grant {
            Grant::Client(client) | Grant::SupplementaryScopes(client) | Grant::Claim(client, _) => {
                clients.contains(client)
            }
            Grant::PosixGroup(_) => entry.is(Class::PosixAccount),
            Grant::Admin(_) | Grant::Manager(_) | Grant::BuiltIn(_) | Grant::PosixLogin => true,
        });
        rights
    }

    /// The groups that lead to the holder at a position, which is the last of them.
    pub fn path(&self, mut step: usize) -> Vec<&'a str> {
        let mut path = vec![];
        while step > 0 {
            let (node, previous) = self.steps[step];
            path.push(self.graph.nodes[node].entry.name());
            step = previous;
        }
        path.reverse();
        path
    }

    /// The groups that lead to the one with this name. It is empty if there is no way there.
    pub fn path_to(&self, group: &str) -> Vec<&'a str> {
        self.path(self.holders().position(|holder| holder.name() == group).unwrap_or(0))
    }

    /// The groups whose account policies apply.
    pub fn policies(&self) -> Vec<&'a Entry> {
        self.holders().filter(|holder| holder.is(Class::AccountPolicy)).collect()
    }

    /// The devices that its attested passkeys may be on. Nothing if no policy limits them.
    pub fn attested_devices(&self) -> Option<BTreeSet<&'a str>> {
        policy::attested_devices(&self.policies())
    }
}
