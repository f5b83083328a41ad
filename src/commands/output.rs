//! Writing a result to standard output or to a file, and asking before a change.

use std::{
    io::{self, Read, Write},
    path::Path,
};

use anyhow::{Context, ensure};
use kaniward_review::printable;
use serde::Serialize;
use tempfile::NamedTempFile;

use crate::cli::Output;

/// A reader that stops early, such as `head`, is no error.
pub fn print(text: &str) -> anyhow::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn print_as(output: Output, value: &impl Serialize, text: impl FnOnce() -> String) -> anyhow::Result<()> {
    print(&match output {
        Output::Text => text(),
        Output::Json => serde_json::to_string_pretty(value)? + "\n",
        Output::Yaml => serde_saphyr::to_string(value)?,
    })
}

/// Rows in columns, without a final line break. A cell may be a stranger's text, which must not steer the terminal.
pub fn table(rows: &[impl AsRef<[String]>]) -> String {
    let width = |column: usize| rows.iter().map(|row| row.as_ref()[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows.first().map_or(0, |row| row.as_ref().len())).map(width).collect();
    let line = |row: &[String]| {
        let cells: Vec<_> =
            row.iter().zip(&widths).map(|(cell, width)| format!("{:width$}", printable(cell))).collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(|row| line(row.as_ref())).collect::<Vec<_>>().join("\n")
}

/// Fails unless the user types the Kanidm's name.
pub fn confirm(kanidm: &str, verb: &str) -> anyhow::Result<()> {
    eprint!("Type the Kanidm's name to go on: ");
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    ensure!(answer.trim() == kanidm, "nothing was changed. To {verb} without being asked, add --yes");
    Ok(())
}

/// A new file that only its owner can read, and that appears only when it is whole.
pub struct Download<'a> {
    path: &'a Path,
    partial: NamedTempFile,
}

impl<'a> Download<'a> {
    /// Fails at once if the file cannot be made, so that nothing is fetched in vain.
    pub fn new(path: &'a Path) -> anyhow::Result<Self> {
        ensure!(!path.exists(), "{} exists, and is not overwritten", path.display());
        let folder = std::path::absolute(path)?.with_file_name("");
        Ok(Self {
            path,
            partial: NamedTempFile::new_in(folder).with_context(|| format!("cannot write {}", path.display()))?,
        })
    }

    pub fn write(mut self, mut content: impl Read) -> anyhow::Result<()> {
        let copied = io::copy(&mut content, &mut self.partial).and_then(|_| self.partial.as_file().sync_all());
        let written = copied.and_then(|()| Ok(self.partial.persist_noclobber(self.path)?));
        written.map(drop).with_context(|| format!("cannot write {}", self.path.display()))
    }
}
