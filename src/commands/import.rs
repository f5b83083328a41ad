//! `kaniward import`.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, ensure};
use kaniward_api::rules::syntax::DNS_LABEL;
use kaniward_archive::{Import, import, import_csv, is_ldif};

use crate::cli::ImportOptions;

/// An export of 100,000 persons without photos has about half of that.
const MAX_MIB: u64 = 128;

pub fn run(ImportOptions { file, kanidm, columns }: &ImportOptions) -> anyhow::Result<()> {
    ensure!(DNS_LABEL.accepts(kanidm), "--kanidm {kanidm:?} is not the name of a Kanidm");
    let name = file.display();
    let bytes = read(file).with_context(|| format!("cannot read {name}"))?;
    ensure!(
        bytes.len() as u64 <= MAX_MIB << 20,
        "{name} is larger than {MAX_MIB} MiB. Export it without photos and certificates, or split it"
    );
    let Import { manifests, notes } = if is_ldif(&bytes) || file.extension().is_some_and(|end| end == "ldif") {
        ensure!(columns.is_empty(), "{name} is LDIF, and --column is for CSV");
        import(&bytes, kanidm).with_context(|| name.to_string())?
    } else {
        import_csv(&bytes, &columns.iter().cloned().collect(), kanidm)
            .with_context(|| format!("{name}, read as CSV"))?
    };
    for note in notes {
        eprintln!("{note}");
    }
    ensure!(!manifests.is_empty(), "{name} has no person or group that can be imported");
    super::output::print(&serde_saphyr::to_string_multiple(&manifests)?)
}

/// Reads at most one byte past the limit.
fn read(file: &Path) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if file.as_os_str() == "-" { Box::new(io::stdin()) } else { Box::new(File::open(file)?) };
    let mut bytes = vec![];
    source.take((MAX_MIB << 20) + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
