//! Finding thousands of known names in a few searches. No I/O.
//!
//! A login gets about a thousand results, Kanidm has no paging, and a filter has room for only a few names. But it can
//! ask for the names that contain a text, and names tend to start alike.

use kaniward_client::kanidm::entries::IDS_PER_SEARCH;

/// The texts for each search. Between them they find most of `wanted`, and none finds more than `limit` of `all`.
pub fn searches<'a>(wanted: &[&'a str], all: &[&str], limit: usize) -> Vec<Vec<&'a str>> {
    let mut sorted = wanted.to_vec();
    sorted.sort_unstable();
    let mut searches: Vec<Vec<_>> = vec![];
    let mut room = 0;
    for (prefix, results) in prefixes(&sorted, 1, all, limit) {
        if let Some(last) = searches.last_mut().filter(|last| last.len() < IDS_PER_SEARCH && results <= room) {
            last.push(prefix);
        } else {
            searches.push(vec![prefix]);
            room = limit;
        }
        room -= results;
    }
    searches
}

/// The shortest starts of the sorted `names`, from `length` on, that at most `limit` of `all` contain, with how many do.
fn prefixes<'a>(names: &[&'a str], length: usize, all: &[&str], limit: usize) -> Vec<(&'a str, usize)> {
    let mut found = vec![];
    for alike in names.chunk_by(|a, b| a.get(..length) == b.get(..length)) {
        let Some(prefix) = alike[0].get(..length) else { continue };
        let results = all.iter().filter(|name| name.contains(prefix)).count();
        if results <= limit {
            found.push((prefix, results));
        } else {
            found.extend(prefixes(alike, length + 1, all, limit));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: usize = 1000;

    /// How many searches there are, and how many names none of them finds.
    fn cost(names: &[String]) -> (usize, usize) {
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let searches = searches(&names, &names, LIMIT);
        let finds = |texts: &[&str], name: &str| texts.iter().any(|text| name.contains(text));
        for texts in &searches {
            assert!(texts.len() <= IDS_PER_SEARCH);
            assert!(names.iter().filter(|name| finds(texts, name)).count() <= LIMIT, "{texts:?}");
        }
        (searches.len(), names.iter().filter(|name| !searches.iter().any(|texts| finds(texts, name))).count())
    }

    #[test]
    fn numbered_names_take_a_search_for_each_thousand_and_leave_only_the_starts_of_others() {
        let names: Vec<_> = (0..10_000).map(|number| format!("svc-{number}")).collect();
        assert_eq!(cost(&names), (10, 9));
    }

    #[test]
    fn random_names_take_fewer_searches_than_asking_for_each() {
        let mut rng = fastrand::Rng::with_seed(1);
        let names: Vec<String> = (0..2000).map(|_| (0..8).map(|_| rng.lowercase()).collect()).collect();
        let (searches, left) = cost(&names);
        assert!(searches < names.len() / IDS_PER_SEARCH && left == 0, "{searches} {left}");
    }
}
