//! Dividing a search for every entry into smaller ones.
//!
//! Kanidm has no paging, and may answer nobody else while it works on a search. But it has an index of the characters in
//! names. So a part is the names that have some characters and lack others, and any name at all is in exactly one part.

use std::{fmt::Display, time::Duration};

use kaniward_directory::built_in::{ALL_ACCOUNTS, ALL_PERSONS};
use tokio::time::sleep;
use tracing::warn;

/// Kanidm reads this many persons in under a second, which is not worth more requests.
const MAX_UNDIVIDED: usize = 12_000;
/// Kanidm reads this many in a fifth of a second.
const PART_WEIGHT: usize = 2000;
/// Kanidm's time for others after each part.
const REST: Duration = Duration::from_millis(100);
/// Kanidm's own groups of everybody, which are slow to read.
const DYNAMIC_GROUPS: [&str; 2] = [ALL_PERSONS, ALL_ACCOUNTS];
/// Kanidm allows 32 elements in a filter, and the rest of ours takes ten.
const MAX_CONDITIONS: usize = 22;
const ALPHABET: &str = "abcdefghijklmnopqrstuvwxyz0123456789_-.";

/// Some of all names. The default has every one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Part {
    pub(super) with: Vec<char>,
    pub(super) without: Vec<char>,
}

/// An entry that is expected. Samples only decide how even the parts are.
#[derive(Clone, Copy)]
pub struct Sample {
    /// A bit for each ASCII character in its name.
    characters: u128,
    /// What it costs to read, where a person costs 1.
    pub weight: usize,
}

impl Sample {
    /// That of the entry with this name.
    pub fn new(name: &str, weight: usize) -> Self {
        let characters = name.bytes().filter(u8::is_ascii).fold(0, |bits, byte| bits | 1 << byte);
        Self { characters, weight }
    }

    fn has(self, character: char) -> bool {
        self.characters >> u32::from(character) & 1 == 1
    }
}

/// How to read a whole directory.
pub struct Reading {
    /// Empty if one search is to read everything.
    parts: Vec<Part>,
}

impl Reading {
    /// For a directory that is likely to have these entries.
    pub fn new(mut expected: Vec<Sample>) -> Self {
        let is_large = expected.iter().map(|sample| sample.weight).sum::<usize>() > MAX_UNDIVIDED;
        expected.extend(DYNAMIC_GROUPS.map(|name| Sample::new(name, MAX_UNDIVIDED)));
        Self { parts: if is_large { divide(expected, PART_WEIGHT) } else { vec![] } }
    }

    /// If so, it may miss an entry that is renamed meanwhile, or find it twice.
    pub fn is_divided(&self) -> bool {
        !self.parts.is_empty()
    }

    /// Calls `search` with each part.
    ///
    /// Kanidm refuses a part that has far more entries than were expected. Then one search reads everything.
    pub async fn run<T, E, F>(&self, search: impl Fn(Part) -> F, is_too_wide: fn(&E) -> bool) -> Result<Vec<T>, E>
    where
        E: Display,
        F: Future<Output = Result<Vec<T>, E>>,
    {
        if !self.is_divided() {
            return search(Part::default()).await;
        }
        let mut found = vec![];
        for part in &self.parts {
            match search(part.clone()).await {
                Ok(entries) => found.extend(entries),
                Err(error) if is_too_wide(&error) => {
                    warn!(%error, "cannot read the directory in parts, so it is read at once");
                    drop(found);
                    return search(Part::default()).await;
                }
                Err(error) => return Err(error),
            }
            sleep(REST).await;
        }
        Ok(found)
    }
}

/// Parts that each weigh at most `limit` beside their heaviest entry, as far as the names can be told apart.
pub fn divide(samples: Vec<Sample>, limit: usize) -> Vec<Part> {
    let mut parts = vec![];
    let mut pending = vec![(Part::default(), samples)];
    while let Some((part, samples)) = pending.pop() {
        let weights = samples.iter().map(|sample| sample.weight);
        let is_heavy = weights.clone().sum::<usize>() - weights.max().unwrap_or(0) > limit;
        let has_room = part.with.len() + part.without.len() < MAX_CONDITIONS;
        let Some(character) = (is_heavy && has_room).then(|| most_even(&samples)).flatten() else {
            parts.push(part);
            continue;
        };
        let (having, lacking) = samples.into_iter().partition(|sample| sample.has(character));
        pending.push((Part { with: [&part.with[..], &[character]].concat(), ..part.clone() }, having));
        pending.push((Part { without: [&part.without[..], &[character]].concat(), ..part }, lacking));
    }
    parts
}

/// The character that comes nearest to halving the samples. Nothing if all have the same characters.
fn most_even(samples: &[Sample]) -> Option<char> {
    let total: usize = samples.iter().map(|sample| sample.weight).sum();
    let lighter_side = |character| {
        let having: usize = samples.iter().filter(|sample| sample.has(character)).map(|sample| sample.weight).sum();
        (having.min(total - having), character)
    };
    let (weight, character) = ALPHABET.chars().map(lighter_side).max()?;
    (weight > 0).then_some(character)
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, future::ready};

    use super::*;

    const LIMIT: usize = 200;

    fn holds(part: &Part, name: &str) -> bool {
        part.with.iter().all(|own| name.contains(*own)) && !part.without.iter().any(|own| name.contains(*own))
    }

    fn divided(names: &[String]) -> Vec<Part> {
        divide(names.iter().map(|name| Sample::new(name, 1)).collect(), LIMIT)
    }

    #[test]
    fn the_parts_are_small_and_few_and_any_name_is_in_exactly_one() {
        let mut rng = fastrand::Rng::with_seed(1);
        let numbered: Vec<_> = (0..10_000).map(|number| format!("p{number}")).collect();
        let random: Vec<String> = (0..10_000).map(|_| (0..8).map(|_| rng.lowercase()).collect()).collect();
        let strangers = ["", "zoë", ALPHABET].map(str::to_owned);
        for (expected, others) in [(&numbered, &random), (&random, &numbered)] {
            let parts = divided(expected);
            assert!(parts.len() < 2 * expected.len() / LIMIT, "{}", parts.len());
            for part in &parts {
                assert!(expected.iter().filter(|name| holds(part, name)).count() <= LIMIT + 1, "{part:?}");
            }
            for name in expected.iter().chain(others).chain(&strangers) {
                assert_eq!(parts.iter().filter(|part| holds(part, name)).count(), 1, "{name}");
            }
        }
    }

    #[tokio::test]
    async fn only_a_large_directory_is_read_in_parts_and_one_that_is_too_wide_is_read_at_once() {
        const NAMES: [&str; 2] = ["ada", "bob"];
        // The weight of each name, the answer to the part with the second, and the searches for everything.
        let cases = [(1, None, 1), (MAX_UNDIVIDED, None, 0), (MAX_UNDIVIDED, Some("too wide"), 1)];
        let read = async |weight, refusal: Option<&'static str>| {
            let whole_searches = Cell::new(0);
            let search = |part: Part| {
                let is_whole = part == Part::default();
                whole_searches.set(whole_searches.get() + usize::from(is_whole));
                let refusal = refusal.filter(|_| !is_whole && holds(&part, NAMES[1]));
                ready(refusal.map_or(Ok(NAMES.into_iter().filter(|name| holds(&part, name)).collect()), Err))
            };
            let reading = Reading::new(NAMES.map(|name| Sample::new(name, weight)).into());
            let found = reading.run(search, |error| *error == "too wide").await;
            (found, whole_searches.get())
        };
        for (weight, refusal, expected) in cases {
            let (found, whole_searches) = read(weight, refusal).await;
            let mut found = found.unwrap();
            found.sort_unstable();
            assert_eq!((&found[..], whole_searches), (&NAMES[..], expected), "{weight} {refusal:?}");
        }
        assert_eq!(read(MAX_UNDIVIDED, Some("denied")).await, (Err("denied"), 0));
    }

    #[test]
    fn names_with_the_same_characters_stay_together_and_two_heavy_entries_do_not() {
        let alike: Vec<_> = (0..1000).map(|number| format!("a10{number:b}")).collect();
        assert_eq!(divided(&alike), [Part::default()]);
        assert_eq!(divide(["staff", "students"].map(|name| Sample::new(name, 9 * LIMIT)).into(), LIMIT).len(), 2);
    }

    #[test]
    fn no_part_has_more_conditions_than_a_filter_has_room_for() {
        let parts = divide(ALPHABET.chars().map(|name| Sample::new(&name.to_string(), 1)).collect(), 0);
        assert_eq!(parts.iter().map(|part| part.with.len() + part.without.len()).max(), Some(MAX_CONDITIONS));
    }
}
