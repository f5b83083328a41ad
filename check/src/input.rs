//! Finding files, and reading them as text.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use encoding_rs::{Encoding, UTF_8};
use walkdir::{DirEntry, WalkDir};

use crate::{Error, variables::Variables};

const MAX_MIB: usize = 32;

/// One file, or standard input.
pub struct Input {
    /// Its path as it was given, or `<stdin>`.
    pub name: String,
    /// Where it really is.
    pub(crate) path: PathBuf,
    /// Its content, with plain line feeds.
    pub(crate) text: String,
    /// Why that is not all of it, or not text.
    pub(crate) fault: Option<Fault>,
    /// Where each line starts, once a finding needs one.
    lines: OnceLock<Vec<usize>>,
    /// Whether it was found in a folder rather than named, and so may not be a manifest at all.
    pub(crate) is_from_folder: bool,
    /// What to fill in for Flux's variables.
    pub(crate) variables: Arc<Variables>,
}

/// Why an input cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub at: Position,
    pub problem: String,
    pub remedy: &'static str,
}

/// Both are counted from 1, and the column in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

impl Position {
    pub const START: Self = Self { line: 1, column: 1 };
}

impl Input {
    pub(crate) fn new(name: &str, bytes: &[u8]) -> Self {
        let (text, fault) = decode(bytes);
        Self {
            name: name.to_owned(),
            path: name.into(),
            text,
            fault,
            lines: OnceLock::new(),
            is_from_folder: false,
            variables: Arc::default(),
        }
    }

    /// The text from the start of a line, counted from 1.
    pub(crate) fn starting_at(&self, line: usize) -> Option<&str> {
        let starts = self
            .lines
            .get_or_init(|| [0].into_iter().chain(self.text.match_indices('\n').map(|(end, _)| end + 1)).collect());
        starts.get(line - 1).map(|start| &self.text[*start..])
    }

    fn from_reader(name: &str, reader: io::Result<impl Read>) -> Result<Self, Error> {
        let mut bytes = vec![];
        let read = reader.and_then(|reader| reader.take((MAX_MIB << 20) as u64 + 1).read_to_end(&mut bytes));
        read.map(|_| Self::new(name, &bytes)).map_err(|error| Error::Path(name.to_owned(), error))
    }
}

fn decode(bytes: &[u8]) -> (String, Option<Fault>) {
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    let (text, is_damaged) = encoding.decode_without_bom_handling(&bytes[mark..]);
    // Files that were concatenated keep their byte-order marks, so those are removed in the middle too.
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n");
    let fault = if bytes.len() > MAX_MIB << 20 {
        Some(Fault { at: Position::START, problem: format!("it is larger than {MAX_MIB} MiB"), remedy: "Split it" })
    } else {
        text.find(|c| c == '\0' || (is_damaged && c == char::REPLACEMENT_CHARACTER)).map(|offset| Fault {
            at: Position { line: text[..offset].matches('\n').count() + 1, column: 1 },
            problem: format!("it is not {} text", encoding.name()),
            remedy: "Save it as UTF-8",
        })
    };
    (text, fault)
}

/// Reads files, the manifests below folders, and `-` for standard input. Each file is read once.
pub fn read(paths: &[PathBuf], variables: Variables) -> Result<Vec<Input>, Error> {
    let mut inputs = vec![];
    let mut seen = HashSet::new();
    for path in paths {
        if path.as_os_str() == "-" {
            inputs.push(Input::from_reader("<stdin>", Ok(io::stdin()))?);
            continue;
        }
        let is_from_folder = path.is_dir();
        for file in if is_from_folder { manifests_below(path)? } else { vec![path.clone()] } {
            let path = file.canonicalize().unwrap_or_else(|_| file.clone());
            if seen.insert(path.clone()) {
                let name = file.strip_prefix(".").unwrap_or(&file).display().to_string();
                inputs.push(Input { path, is_from_folder, ..Input::from_reader(&name, File::open(&file))? });
            }
        }
    }
    let variables = Arc::new(variables);
    Ok(inputs.into_iter().map(|input| Input { variables: variables.clone(), ..input }).collect())
}

/// Hidden folders, such as `.git`, are left out, and links to folders are not followed.
fn manifests_below(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let is_shown = |entry: &DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let mut files = vec![];
    for entry in WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(is_shown) {
        let path = entry.map_err(|error| Error::Path(folder.display().to_string(), error.into()))?.into_path();
        let extension = path.extension().unwrap_or_default();
        if ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known)) && path.is_file() {
            files.push(path);
        }
    }
    if files.is_empty() { Err(Error::Empty(folder.display().to_string())) } else { Ok(files) }
}
