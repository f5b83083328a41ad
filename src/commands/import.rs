//! `kaniward import`.

use std::io::{self, Read};

use anyhow::{Context, ensure};
use kaniward_api::rules::syntax::DNS_LABEL;
use kaniward_archive::{Import, import};

use crate::cli::ImportOptions;

pub fn run(ImportOptions { file, kanidm }: &ImportOptions) -> anyhow::Result<()> {
    ensure!(DNS_LABEL.accepts(kanidm), "--kanidm {kanidm:?} is not the name of a Kanidm");
    let mut bytes = vec![];
    let read = if file.as_os_str() == "-" {
        io::stdin().read_to_end(&mut bytes)
    } else {
        std::fs::File::open(file).and_then(|mut file| file.read_to_end(&mut bytes))
    };
    read.with_context(|| format!("cannot read {}", file.display()))?;
    let Import { manifests, notes } = import(&bytes, kanidm).with_context(|| file.display().to_string())?;
    for note in notes {
        eprintln!("{note}");
    }
    ensure!(!manifests.is_empty(), "{} has no person or group that can be imported", file.display());
    super::output::print(&serde_saphyr::to_string_multiple(&manifests)?)
}
