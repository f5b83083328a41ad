//! Reading the answer to a search as it arrives, since that of a whole directory is larger than what is kept of it.

use std::{
    collections::VecDeque,
    fmt,
    io::{self, BufReader, Read},
};

use kaniward_directory::Entry;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use tokio::sync::mpsc;

use super::wire::WireEntry;

/// The parts of a body, for a thread that may block. It ends when the sender is dropped.
pub struct Chunks {
    receiver: mpsc::Receiver<Vec<u8>>,
    current: VecDeque<u8>,
}

impl Chunks {
    pub fn channel() -> (mpsc::Sender<Vec<u8>>, Self) {
        let (sender, receiver) = mpsc::channel(4);
        (sender, Self { receiver, current: VecDeque::new() })
    }
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty()
            && let Some(chunk) = self.receiver.blocking_recv()
        {
            self.current = chunk.into();
        }
        self.current.read(buffer)
    }
}

/// Reads `{"entries": [...]}`, and passes each entry through `keep` before it reads the next.
pub fn entries<T>(body: impl Read, keep: impl FnMut(Entry) -> T) -> serde_json::Result<Vec<T>> {
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(body));
    let kept = json.deserialize_map(Answer(keep))?;
    json.end().map(|()| kept)
}

struct Answer<F>(F);

impl<'de, T, F: FnMut(Entry) -> T> Visitor<'de> for Answer<F> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the answer to a search")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Vec<T>, A::Error> {
        let mut kept = None;
        while let Some(field) = map.next_key::<String>()? {
            if field == "entries" {
                kept = Some(map.next_value_seed(List(&mut self.0))?);
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        kept.ok_or_else(|| de::Error::missing_field("entries"))
    }
}

struct List<F>(F);

impl<'de, T, F: FnMut(Entry) -> T> DeserializeSeed<'de> for List<F> {
    type Value = Vec<T>;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Vec<T>, D::Error> {
        json.deserialize_seq(self)
    }
}

impl<'de, T, F: FnMut(Entry) -> T> Visitor<'de> for List<F> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of entries")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Vec<T>, A::Error> {
        let mut kept = vec![];
        while let Some(WireEntry(entry)) = list.next_element()? {
            kept.push(self.0(entry));
        }
        Ok(kept)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ANSWER: &str = r#"{"later": [1], "entries": [{"attrs": {"name": ["ada"]}}, {"attrs": {"name": ["zoë"]}}]}"#;

    fn names(body: &[u8]) -> serde_json::Result<Vec<String>> {
        let (sender, chunks) = Chunks::channel();
        std::thread::scope(|scope| {
            let parts = body.chunks(1).flat_map(|byte| [byte.to_vec(), vec![]]);
            scope.spawn(move || parts.into_iter().try_for_each(|part| sender.blocking_send(part)));
            entries(chunks, |entry| entry.name().to_owned())
        })
    }

    #[test]
    fn an_answer_may_be_split_anywhere_and_one_that_is_cut_short_never_passes_for_a_smaller_directory() {
        assert_eq!(names(ANSWER.as_bytes()).unwrap(), ["ada", "zoë"]);
        for length in 0..ANSWER.len() {
            assert!(names(&ANSWER.as_bytes()[..length]).unwrap_err().is_eof(), "{length}");
        }
        assert!(names(b"{}").unwrap_err().to_string().starts_with("missing field `entries`"));
    }
}
