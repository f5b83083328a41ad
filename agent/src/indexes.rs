//! Kanidm 1.11 builds too few indexes when it creates a database. Mail is then never sent, and writes scan every entry.
//!
//! Its own `database reindex` builds them all, so that runs once for each database and minor version.

use std::{fs, path::PathBuf};

use kaniward_api::{
    layout::Paths,
    version::{Minor, NEEDS_REINDEX_SINCE},
};
use tracing::{info, warn};

use crate::{
    disk,
    kanidmd::{Kanidmd, cannot},
    settings::Settings,
    volume,
};

/// What the marker says during a reindex. That starts by dropping most indexes, so one that was cut short must run
/// again, whatever the version.
const UNFINISHED: &str = "unfinished";

/// The file that names the minor version which last indexed the database.
fn marker(paths: &Paths) -> PathBuf {
    disk::agent_folder(paths).join("indexed")
}

fn is_due(minor: Minor, marked: Option<&str>, has_database: bool) -> bool {
    let is_done = has_database && marked == Some(&minor.to_string());
    marked == Some(UNFINISHED) || (minor >= NEEDS_REINDEX_SINCE && !is_done)
}

/// Reindexes the stopped database if that is due. A failure only warns: the server is started anyway, and its log says
/// more about what is wrong.
pub async fn ensure(settings: &Settings, domain: &str, version: &str) {
    let paths = &settings.paths;
    let marked = fs::read_to_string(marker(paths)).ok();
    let Some(minor) =
        Minor::parse(version).filter(|minor| is_due(*minor, marked.as_deref(), paths.database().exists()))
    else {
        return;
    };
    let mark = |text: &str| {
        volume::write_atomically(&marker(paths), text.as_bytes(), 0o640).map_err(cannot("write", &marker(paths)))
    };
    let reindex = async {
        mark(UNFINISHED)?;
        Kanidmd::offline(&settings.kanidmd, domain, &paths.data, &paths.run)?.reindex().await?;
        mark(&minor.to_string())
    };
    match reindex.await {
        Ok(()) => info!("indexed the database"),
        Err(why) => warn!(why, "cannot index the database"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_database_is_indexed_once_under_each_minor_that_needs_it() {
        let cases = [
            (11, None, false, true),
            (11, None, true, true),
            (11, Some("1.11"), true, false),
            (11, Some("1.11"), false, true),
            (12, Some("1.11"), true, true),
            (10, None, true, false),
            (10, Some(UNFINISHED), true, true),
        ];
        for (minor, marked, has_database, expected) in cases {
            assert_eq!(is_due(Minor(1, minor), marked, has_database), expected, "{minor} {marked:?} {has_database}");
        }
    }
}
