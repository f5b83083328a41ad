//! Seeded text that tries to break out of whatever it is written into.

const PIECES: [&str; 20] = [
    "a",
    "b.example",
    "7",
    "\"",
    "'''",
    "\\",
    "\n",
    "\r",
    "\0",
    " = ",
    "[replication]",
    "#",
    "/",
    "..",
    "?",
    "%2f",
    "@",
    ":",
    "é",
    "$(a)",
];

pub fn texts() -> impl Iterator<Item = String> {
    (0..2000).map(|seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        // With a harmless start, more of them get past admission.
        (0..rng.u8(1..4)).fold("a".to_owned(), |text, _| text + rng.choice(PIECES).unwrap())
    })
}
