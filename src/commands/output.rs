//! Writing a result to standard output.

use std::io::{self, Write};

use serde::Serialize;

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
