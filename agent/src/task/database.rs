//! Copying the database of a server that ran without Kaniward. Opening it where it is would change it.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::Path,
};

use jiff::Timestamp;
use kaniward_api::finding::quote;

use crate::kanidmd::cannot;

/// Copies the database at `path` on a volume into `folder`, and returns when it last changed.
pub fn copy(volume: &Path, path: &str, folder: &Path) -> Result<Timestamp, String> {
    fs::create_dir_all(folder).map_err(cannot("create", folder))?;
    let mut changed_at = Timestamp::UNIX_EPOCH;
    // The log has the last commits of a server that was killed.
    for suffix in ["", "-wal"] {
        let source = volume.join(format!("{path}{suffix}"));
        let mut file = match File::open(&source) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && !suffix.is_empty() => continue,
            opened => opened.map_err(|error| unreadable(&source, path, &error))?,
        };
        let modified = file.metadata().and_then(|metadata| metadata.modified()).map_err(cannot("read", &source))?;
        changed_at = changed_at.max(modified.try_into().unwrap_or_default());
        let target = folder.join(format!("kanidm.db{suffix}"));
        File::create(&target).and_then(|mut copy| io::copy(&mut file, &mut copy)).map_err(cannot("write", &target))?;
    }
    Ok(changed_at)
}

fn unreadable(source: &Path, path: &str, error: &io::Error) -> String {
    let remedy = match source.ancestors().find_map(|nearest| nearest.metadata().ok()) {
        Some(found) if error.kind() == io::ErrorKind::PermissionDenied => format!(
            "It belongs to user {} and group {}, so put one of them into spec.securityContext",
            found.uid(),
            found.gid()
        ),
        _ => "Set spec.bootstrap.claim.path to where the database is".to_owned(),
    };
    format!("cannot read {} on the claim: {error}. {remedy}", quote(path))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::volume::tests::volume;

    #[test]
    fn the_log_comes_along_and_a_wrong_path_is_named() {
        let (_root, paths) = volume();
        fs::write(paths.data.join("old.db"), "pages").unwrap();
        fs::write(paths.data.join("old.db-wal"), "commits").unwrap();
        copy(&paths.data, "old.db", &paths.scratch).unwrap();
        assert_eq!(fs::read_to_string(paths.scratch.join("kanidm.db-wal")).unwrap(), "commits");

        let error = copy(&paths.data, "kanidm.db", &paths.scratch).unwrap_err();
        assert!(error.starts_with("cannot read \"kanidm.db\"") && error.contains("claim.path"), "{error}");
    }
}
