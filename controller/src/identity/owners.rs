//! The list of which resource owns which entry. It is kept in Kanidm, and so comes back with any backup. No I/O.
//!
//! A record is on its resource, and a resource that is applied from Git has none. A person's entry has no attribute that
//! we could use instead. So the list is in the descriptions of groups without members, each a page of sorted lines. A line
//! is the end of an entry's UUID and a signature that only its owner's kind, namespace and name lead to.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use kaniward_api::identity::reserved::OWNERS_PREFIX;
use kaniward_directory::{Attribute, Entry};

const HEADING: &str = "Kaniward notes here which resource owns which entry. Do not edit or delete it:";
/// The hex digits of either half of a line.
pub const DIGITS: usize = 16;
/// A line starts with a space, since Kanidm allows no line break in a description.
const LINE: usize = 1 + 2 * DIGITS;
/// A page is written whole, so it is kept small.
const LINES_PER_PAGE: usize = 1000;

/// A change to the list: an entry's UUID, and its owner's signature or none.
pub type Listing = (String, Option<String>);

/// The pages, by name.
#[derive(Clone, Default)]
pub struct Owners(pub BTreeMap<String, Arc<Entry>>);

/// A page to store.
#[derive(Debug, PartialEq, Eq)]
pub struct Page {
    pub name: String,
    pub is_new: bool,
    pub text: String,
}

fn key(uuid: &str) -> Vec<u8> {
    let digits: Vec<_> = uuid.bytes().filter(u8::is_ascii_hexdigit).collect();
    digits[digits.len().saturating_sub(DIGITS)..].to_vec()
}

/// Nothing if the group has a description that is not ours.
fn lines(page: &Entry) -> Option<&[[u8; LINE]]> {
    let text = page.first(Attribute::Description).unwrap_or(HEADING);
    Some(text.strip_prefix(HEADING)?.as_bytes().as_chunks().0)
}

fn key_of(line: &[u8; LINE]) -> &[u8] {
    &line[1..=DIGITS]
}

impl Owners {
    /// The name of the page that lists an entry, and the signature there.
    fn find(&self, uuid: &str) -> Option<(&String, &[u8])> {
        // Every pass searches up to a hundred pages, and numbers compare faster than text.
        let number = |key: &[u8]| key.try_into().ok().map(u128::from_be_bytes);
        let key = number(&key(uuid));
        self.0.iter().find_map(|(name, page)| {
            let lines = lines(page)?;
            let index = lines.binary_search_by(|line| number(key_of(line)).cmp(&key)).ok()?;
            Some((name, &lines[index][1 + DIGITS..]))
        })
    }

    /// The signature of an entry's owner, if it is listed.
    pub fn signature(&self, uuid: &str) -> Option<&str> {
        str::from_utf8(self.find(uuid)?.1).ok()
    }

    /// The pages that some changes alter. `live` gives the UUID of every entry, and is asked only for want of room.
    pub fn pages_after(&self, changes: &[Listing], live: impl FnOnce() -> Vec<String>) -> Vec<Page> {
        let mut editor = Editor { stored: self, edited: BTreeMap::new() };
        let mut added = BTreeMap::new();
        for (uuid, signature) in changes.iter().filter(|(uuid, signature)| self.signature(uuid) != signature.as_deref())
        {
            let line = signature
                .as_ref()
                .and_then(|signature| [b" ", &key(uuid)[..], signature.as_bytes()].concat().try_into().ok());
            match self.find(uuid) {
                Some((name, _)) => {
                    let page = editor.page(name);
                    page.retain(|line| key_of(line) != key(uuid));
                    page.extend(line);
                }
                None => added.extend(line.map(|line| (uuid, line))),
            }
        }
        let room: usize =
            self.0.values().filter_map(|page| Some(LINES_PER_PAGE.saturating_sub(lines(page)?.len()))).sum();
        if added.len() > room {
            editor.keep_only(&live().iter().map(|uuid| key(uuid)).collect());
        }
        for line in added.into_values() {
            editor.add(line);
        }
        editor.finish()
    }
}

struct Editor<'a> {
    stored: &'a Owners,
    edited: BTreeMap<String, Vec<[u8; LINE]>>,
}

impl Editor<'_> {
    fn page(&mut self, name: &str) -> &mut Vec<[u8; LINE]> {
        let stored = || self.stored.0.get(name).and_then(|page| lines(page)).unwrap_or_default().to_vec();
        self.edited.entry(name.to_owned()).or_insert_with(stored)
    }

    fn keep_only(&mut self, live: &HashSet<Vec<u8>>) {
        for (name, page) in &self.stored.0 {
            if lines(page).unwrap_or_default().iter().any(|line| !live.contains(key_of(line))) {
                self.page(name).retain(|line| live.contains(key_of(line)));
            }
        }
    }

    fn has_room(&self, name: &str) -> bool {
        let stored = || self.stored.0.get(name).map_or(Some(0), |page| lines(page).map(<[_]>::len));
        self.edited.get(name).map(Vec::len).or_else(stored).is_some_and(|length| length < LINES_PER_PAGE)
    }

    fn add(&mut self, line: [u8; LINE]) {
        if let Some(name) =
            (0..u32::MAX).map(|number| format!("{OWNERS_PREFIX}{number}")).find(|name| self.has_room(name))
        {
            self.page(&name).push(line);
        }
    }

    fn finish(self) -> Vec<Page> {
        let page = |(name, mut lines): (String, Vec<[u8; LINE]>)| {
            lines.sort_unstable();
            let text = format!("{HEADING}{}", String::from_utf8_lossy(lines.as_flattened()));
            Page { is_new: !self.stored.0.contains_key(&name), name, text }
        };
        self.edited.into_iter().map(page).collect()
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn uuid(number: u64) -> String {
        uuid::Uuid::from_u64_pair(0, number.wrapping_mul(0x9e37_79b9_7f4a_7c15)).to_string()
    }

    fn store(owners: &mut Owners, pages: Vec<Page>) {
        for Page { name, is_new, text } in pages {
            let old = owners.0.insert(name, Arc::new(Entry::default().with(Attribute::Description, &[text])));
            assert_eq!(old.is_none(), is_new);
        }
    }

    /// Users have these stored, so no release may read them differently.
    #[test]
    fn the_format_is_fixed_and_a_group_that_is_not_ours_is_passed_over() {
        let foreign = Entry::default().with(Attribute::Description, &["Mine"]);
        let owners = Owners([("kaniward-owners-0".to_owned(), Arc::new(foreign))].into());
        let change = ("00000000-0000-4000-8123-456789abcdef".to_owned(), Some("f".repeat(DIGITS)));
        let text = format!("{HEADING} 8123456789abcdefffffffffffffffff");
        assert_eq!(
            owners.pages_after(&[change], Vec::new),
            [Page { name: "kaniward-owners-1".into(), is_new: true, text }]
        );
    }

    #[test]
    fn each_live_entry_has_its_last_owner_and_deleted_ones_make_room() {
        let rng = &mut Rng::with_seed(1);
        let mut owners = Owners::default();
        let mut expected = BTreeMap::new();
        for round in 0..60 {
            // The entries that exist move on, 1,500 at a time.
            let live = round * 100..round * 100 + 1500;
            let change = |_| (uuid(rng.u64(live.clone())), (rng.u8(..9) > 0).then(|| format!("{:016x}", rng.u64(..))));
            let changes = Vec::from_iter((0..400).map(change).collect::<BTreeMap<_, _>>());
            let pages = owners.pages_after(&changes, || live.clone().map(uuid).collect());
            store(&mut owners, pages);
            assert_eq!(owners.pages_after(&changes, Vec::new), []);
            expected.extend(changes);
            for uuid in live.map(uuid) {
                assert_eq!(owners.signature(&uuid), expected.get(&uuid).and_then(Option::as_deref), "round {round}");
            }
        }
        assert_eq!(owners.0.len(), 2);
    }
}
