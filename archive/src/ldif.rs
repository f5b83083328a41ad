//! The LDIF syntax of RFC 2849, for content records.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use encoding_rs::{Encoding, UTF_8};

const WIDTH: usize = 76;

/// A file that is not LDIF.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct SyntaxError {
    /// Counted from 1.
    pub line: usize,
    /// What is wrong there.
    pub problem: String,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub line: usize,
    pub dn: String,
    /// Names are in lower case. A value is absent if it is binary, or only a URL.
    pub attributes: Vec<(String, Option<String>)>,
}

/// Whether a file has the line with which an LDIF record starts.
pub fn is_ldif(file: &[u8]) -> bool {
    let starts_record = |line: &[u8]| line.get(..3).is_some_and(|start| start.eq_ignore_ascii_case(b"dn:"));
    to_utf8(file).split(|byte| b"\r\n".contains(byte)).any(starts_record)
}

/// Appends one line, encoded and folded as it needs to be.
pub fn write_line(out: &mut String, name: &str, value: &str) {
    let is_safe = value.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && !value.starts_with([' ', ':', '<'])
        && !value.ends_with(' ');
    let line = if is_safe { format!("{name}: {value}") } else { format!("{name}:: {}", BASE64_STANDARD.encode(value)) };
    for (index, c) in line.chars().enumerate() {
        if index > 0 && index % (WIDTH - 1) == 0 {
            out.push_str("\n ");
        }
        out.push(c);
    }
    out.push('\n');
}

/// Converts UTF-16 with a byte-order mark to UTF-8, and strips the mark from UTF-8.
pub fn to_utf8(file: &[u8]) -> Cow<'_, [u8]> {
    match Encoding::for_bom(file) {
        Some((encoding, mark)) if encoding == UTF_8 => file[mark..].into(),
        Some((encoding, _)) => encoding.decode_with_bom_removal(file).0.into_owned().into_bytes().into(),
        None => file.into(),
    }
}

/// Each line with its continuations, and its number. A fold may split a character, so this works on bytes.
fn unfold(file: &[u8]) -> Result<Vec<(usize, Vec<u8>)>, SyntaxError> {
    let mut lines: Vec<(usize, Vec<u8>)> = vec![];
    let ending = if file.contains(&b'\n') { b'\n' } else { b'\r' };
    for (number, line) in (1..).zip(file.split(|byte| *byte == ending)) {
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        match (line.strip_prefix(b" "), lines.last_mut().filter(|(_, last)| !last.is_empty())) {
            (Some(rest), Some((_, last))) => last.extend(rest),
            _ if line.trim_ascii().is_empty() => lines.push((number, vec![])),
            (Some(_), None) => {
                return Err(SyntaxError {
                    line: number,
                    problem: "it starts with a space, and continues nothing".to_owned(),
                });
            }
            (None, _) => lines.push((number, line.to_vec())),
        }
    }
    Ok(lines)
}

fn split(line: &[u8]) -> Result<(String, Option<String>), &'static str> {
    let line = str::from_utf8(line).map_err(|_| "it is not UTF-8. Convert the file, or encode the value as base64")?;
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-;._=*".contains(c));
    let (name, rest) = line.split_once(':').filter(|(name, _)| is_name(name)).ok_or("expected `attribute: value`")?;
    let value = match rest.strip_prefix(':') {
        Some(encoded) => {
            String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).map_err(|_| "the value after `::` is not base64")?)
                .ok()
        }
        None => (!rest.starts_with('<')).then(|| rest.trim_matches(' ').to_owned()),
    };
    Ok((name.to_ascii_lowercase(), value))
}

pub fn parse(file: &[u8]) -> Result<Vec<Record>, SyntaxError> {
    let mut records = Vec::<Record>::new();
    let mut is_in_record = false;
    for (line, text) in unfold(&to_utf8(file))?.into_iter().filter(|(_, text)| !text.starts_with(b"#")) {
        let fault = |problem: &str| SyntaxError { line, problem: problem.to_owned() };
        if text.is_empty() {
            is_in_record = false;
            continue;
        }
        let (name, value) = split(&text).map_err(fault)?;
        match (name.as_str(), records.last_mut().filter(|_| is_in_record)) {
            ("dn", Some(_)) => return Err(fault("a second dn. Put an empty line between records")),
            ("dn", None) => {
                records.push(Record {
                    line,
                    dn: value.ok_or_else(|| fault("the dn is not text"))?,
                    attributes: vec![],
                });
                is_in_record = true;
            }
            ("changetype", Some(_)) if value.as_ref().is_some_and(|value| value.eq_ignore_ascii_case("add")) => {}
            ("changetype", Some(_)) => {
                return Err(fault("this is a change, not an entry. Export the directory's content"));
            }
            (_, Some(record)) => record.attributes.push((name, value)),
            ("version", None) if value.as_deref() != Some("1") => return Err(fault("only version 1 exists")),
            ("result", None) if !value.is_some_and(|value| value.starts_with('0')) => {
                return Err(fault("the search failed, so entries may be missing"));
            }
            // All but `version` are lines that ldapsearch writes between records.
            ("version" | "search" | "result" | "ref" | "control" | "pagedresults", None) => {}
            (_, None) => return Err(fault("a record must start with `dn:`")),
        }
    }
    Ok(records)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_value_comes_back_and_stays_inside_its_line() {
        for seed in 0..2000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let pieces = [" ", ":", "<", "#", "\n", "\r", "\0", "dn: b", "ë", "a", &"x".repeat(35)];
            let value = &(0..rng.u8(..6)).filter_map(|_| rng.choice(pieces)).collect::<String>();
            let mut text = "dn: a\n".to_owned();
            write_line(&mut text, "cn", value);
            assert!(text.is_ascii() && text.lines().all(|line| line.len() <= WIDTH), "{text}");
            let attributes = vec![("cn".to_owned(), Some(value.to_owned()))];
            assert_eq!(parse(text.as_bytes()), Ok(vec![Record { line: 1, dn: "a".to_owned(), attributes }]));
        }
    }

    #[test]
    fn a_file_is_read_as_people_save_it() {
        let text = "version: 1\r\n# a comment\r\n  folded\r\n\r\nDN: uid=zoe,\r\n dc=x\r\nchangetype: add\r\nCN:Zoë \r\njpegPhoto:: /9j/\r\n\r\nsearch: 2\r\nresult: 0 Success";
        let attributes = vec![("cn".to_owned(), Some("Zoë".to_owned())), ("jpegphoto".to_owned(), None)];
        let expected = Ok(vec![Record { line: 5, dn: "uid=zoe,dc=x".to_owned(), attributes }]);
        let marked = format!("\u{feff}{text}");
        for file in [
            text.into(),
            text.replace('\n', "").into_bytes(),
            marked.clone().into_bytes(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
        ] {
            assert_eq!(parse(&file), expected);
        }
    }

    #[test]
    fn an_error_gives_its_line() {
        for (file, expected) in [
            (&b"dn: a\ncn a"[..], "line 2: expected `attribute: value`"),
            (b"dn: a\n b\ncn:: !", "line 3: the value after `::` is not base64"),
            (b"\ncn: a", "line 2: a record must start"),
            (b"dn: a\ndn: b", "line 2: a second dn"),
            (b"dn: a\nchangetype: modify", "line 2: this is a change"),
            (b"dn: a\ncn: Zo\xeb", "line 2: it is not UTF-8"),
            (b"dn: a\n\n b", "line 3: it starts with a space"),
            (b"dn: a\n\nresult: 4 Size limit exceeded", "line 3: the search failed"),
        ] {
            let error = parse(file).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
