//! Comparing the nodes' heartbeats, to tell which are in sync. No I/O.
//!
//! One node *has* another's changes if it has that node's heartbeat as the node itself does. Both
//! numbers come from one clock, so skew cancels. Nodes that do not answer are not in the picture,
//! which is why a dead peer cannot make a survivor unready.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

/// How often a node writes its heartbeat. It is this rare because each is a replicated write, which stays in Kanidm's
/// history for a week.
pub const BEAT_PERIOD: Duration = Duration::from_secs(30);

/// The heartbeats on one node.
#[derive(Clone, Debug, Default)]
pub struct Beats {
    pub pod: String,
    pub read_only: bool,
    /// Each pod's heartbeat. A pod whose heartbeat group does not exist on this node is absent.
    pub values: BTreeMap<String, i64>,
}

impl Beats {
    pub fn of(&self, pod: &str) -> i64 {
        self.values.get(pod).copied().unwrap_or(0)
    }

    fn own(&self) -> i64 {
        self.of(&self.pod)
    }

    /// How far this node is behind the changes of `other`. Nobody pulls from a read-only node, so there is no gap to
    /// one.
    pub fn gap_to(&self, other: &Self) -> Duration {
        let missing = if other.read_only { 0 } else { other.own().saturating_sub(self.of(&other.pod)) };
        Duration::from_millis(missing.try_into().unwrap_or(0))
    }

    fn has(&self, other: &Self) -> bool {
        self.gap_to(other).is_zero()
    }

    /// Whether each has the other's changes. One way is not enough: a write to a node that nobody can pull from never
    /// reaches the others.
    pub fn is_in_sync_with(&self, other: &Self) -> bool {
        self.has(other) && other.has(self)
    }

    /// Whether `peer` has a heartbeat from this node that the node itself has lost.
    pub fn is_rolled_back(&self, peer: &Self) -> bool {
        !self.read_only && peer.of(&self.pod) > self.own()
    }
}

/// The reference node, which the others must be in sync with: the best connected of those that take writes. It is
/// always in sync with itself, so at least one node is Ready.
///
/// `nodes` is in the roster's order, which settles a tie.
pub fn reference<'a>(nodes: &[&'a Beats]) -> Option<&'a Beats> {
    let writers = || nodes.iter().copied().filter(|node| !node.read_only);
    let newest = writers().map(Beats::own).max()?;
    let rank = |node: &Beats| {
        // Only Ready nodes write heartbeats, so a recent one ranks a node that kept serving above one that has just
        // come back.
        let has_served = u128::from(newest.abs_diff(node.own())) <= BEAT_PERIOD.as_millis() * 2;
        let count = |test: fn(&Beats, &Beats) -> bool| writers().filter(|other| test(node, other)).count();
        (count(Beats::is_in_sync_with), count(Beats::has), has_served)
    };
    writers().min_by_key(|node| Reverse(rank(node)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Row `i` holds the beats, in seconds, that node `i` has of each node. An empty row does not answer.
    fn cluster(rows: &[&[i64]]) -> Vec<Beats> {
        let node = |(index, row): (usize, &&[i64])| {
            let values = row.iter().enumerate().map(|(pod, beat)| (pod.to_string(), beat * 1000)).collect();
            (!row.is_empty()).then(|| Beats { pod: index.to_string(), read_only: false, values })
        };
        rows.iter().enumerate().filter_map(node).collect()
    }

    fn in_sync(nodes: &[Beats]) -> String {
        let reference = reference(&nodes.iter().collect::<Vec<_>>()).unwrap();
        nodes.iter().filter(|node| node.is_in_sync_with(reference)).map(|node| node.pod.as_str()).collect()
    }

    #[test]
    fn those_that_are_cut_off_drop_out_and_someone_always_stays() {
        let cases: [(&str, &[&[i64]], &str); 7] = [
            ("healthy", &[&[1, 2, 3], &[1, 2, 3], &[1, 2, 3]], "012"),
            ("node 0 is dead", &[&[], &[1, 900, 901], &[1, 900, 901]], "12"),
            ("node 0 is cut off", &[&[31, 2, 3], &[1, 32, 33], &[1, 32, 33]], "12"),
            ("nobody can pull from node 0", &[&[31, 32, 33], &[1, 32, 33], &[1, 32, 33]], "12"),
            ("two are cut from each other", &[&[31, 2], &[1, 32]], "0"),
            ("node 0 returns, and cannot pull", &[&[1, 2], &[1, 32]], "1"),
            ("node 0 returns after a crash, cut off", &[&[31, 2], &[1, 902]], "1"),
        ];
        for (case, rows, expected) in cases {
            assert_eq!(in_sync(&cluster(rows)), expected, "{case}");
        }
    }

    #[test]
    fn a_read_only_node_must_follow_but_need_not_be_followed() {
        let mut nodes = cluster(&[&[99, 1], &[0, 1]]);
        nodes[0].read_only = true;
        assert_eq!(in_sync(&nodes), "01");
        nodes[1].values.insert("1".to_owned(), 31_000);
        assert_eq!(in_sync(&nodes), "1");
        assert!(reference(&[&nodes[0]]).is_none());
    }

    #[test]
    fn a_node_that_has_lost_its_own_beat_was_rolled_back() {
        let nodes = cluster(&[&[1, 2], &[31, 2]]);
        assert!(nodes[0].is_rolled_back(&nodes[1]));
        assert!(!nodes[1].is_rolled_back(&nodes[0]));
    }
}
