//! Whether the active server has failed, and which standby takes its clients.

/// How many probes in a row an active server must miss.
pub const MISSES_TO_FAIL: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    NotReady,
    /// The kubelet calls it Ready, and our probes fail.
    Unresponsive,
}

impl Fault {
    pub fn of(is_ready: bool, misses: u32) -> Option<Self> {
        if is_ready { (misses >= MISSES_TO_FAIL).then_some(Self::Unresponsive) } else { Some(Self::NotReady) }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::NotReady => "is not Ready",
            Self::Unresponsive => "does not answer",
        }
    }
}

/// A server that is Ready and could be made the active one.
pub struct Standby<'a> {
    pub name: &'a str,
    pub answers: bool,
}

/// The best standby that answers. If none does, the fault may be in our own network, so only the kubelet's word counts.
pub fn successor<'a>(fault: Fault, standbys: &[Standby<'a>]) -> Option<&'a str> {
    let answering = standbys.iter().find(|standby| standby.answers);
    answering.or(standbys.first().filter(|_| fault == Fault::NotReady)).map(|standby| standby.name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_move_to_a_standby_that_answers_and_never_on_our_probes_alone() {
        let cases = [
            (true, 2, [true, true], None),
            (true, 3, [true, true], Some("best")),
            (true, 3, [false, true], Some("next")),
            (true, 3, [false, false], None),
            (false, 0, [false, true], Some("next")),
            (false, 0, [false, false], Some("best")),
        ];
        for (is_ready, misses, answers, expected) in cases {
            let standbys =
                [Standby { name: "best", answers: answers[0] }, Standby { name: "next", answers: answers[1] }];
            let chosen = Fault::of(is_ready, misses).and_then(|fault| successor(fault, &standbys));
            assert_eq!(chosen, expected, "{is_ready} {misses} {answers:?}");
        }
    }
}
