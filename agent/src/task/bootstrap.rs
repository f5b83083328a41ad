//! Finding the backup that a Kanidm without data starts from.
//!
//! Only a repository that is known to have none gives an empty result. Only a backup that is known to be damaged is passed
//! over. Anything else is a failure, and the Kanidm waits.

use std::{collections::BTreeSet, path::Path};

use jiff::Timestamp;
use kaniward_api::{
    annotations::{BOOTSTRAP_FROM, DOMAIN_UUID},
    backup::Contents,
    layout::Paths,
    task::{Bootstrap, TaskResult, Wanted},
};
use kaniward_archive::summarize;
use kaniward_repository::{Backup, Error, Question, Repository, choice};

use super::{proof, repository::hold, servers};
use crate::kanidmd::{Kanidmd, WAS_STOPPED};

/// How many damaged backups are named. The result must fit into a termination message.
const MAX_NAMED: usize = 5;

/// Hands the newest good backup to the agent at `server`. That agent proves it as it restores it.
pub async fn stage(
    repository: &Repository,
    request: &Bootstrap,
    paths: &Paths,
    program: &Path,
) -> Result<TaskResult, String> {
    let wanted = &request.wanted;
    let mut backups = repository.list().await.map_err(|error| error.to_string())?.backups;
    learn_domains(repository, &mut backups, wanted).await?;
    let candidates = choice::candidates(&backups, wanted);
    if let Some(domains) = choice::rival_domains(&candidates) {
        return Err(format!(
            "It has backups of several domains: {domains}. Choose one with the annotation {DOMAIN_UUID}"
        ));
    }
    if candidates.is_empty() {
        // A mistyped choice must not make the repository seem empty.
        let unchosen = Wanted { domain_uuid: None, writer_uid: None, ..wanted.clone() };
        return match choice::candidates(&backups, &unchosen).len() {
            0 => Ok(TaskResult::default()),
            count => Err(format!(
                "None of its {count} backups fits the pinned domain and the annotations {DOMAIN_UUID} and {BOOTSTRAP_FROM}"
            )),
        };
    }
    if let Some(rivals) = choice::rival_writers(&candidates) {
        let describe =
            |backup: &Backup| format!("For the one last backed up at {:.0}, {}", backup.time, consent(backup, request));
        return Err(format!("Two Kanidms have written there at the same time. {}", rivals.map(describe).join(". ")));
    }
    // The answers may take a while, so the questions go out before the download.
    let questions =
        if wanted.writer_uid.is_some() { vec![] } else { ask_writers(repository, &candidates, request).await? };

    let mut damaged = vec![];
    for backup in &candidates {
        let name = format!("Backup {} of {:.0}", backup.id(), backup.time);
        let (manifest, file) = match repository.read(backup).await {
            Ok(read) => read,
            Err(Error::Damaged(why)) => {
                damaged.push(format!("{name} is damaged: {why}"));
                continue;
            }
            Err(error) => return Err(format!("{name} cannot be read: {error}")),
        };
        let expected = Contents { domain_uuid: backup.domain_uuid.clone().unwrap_or_default(), ..manifest.contents() };
        let checked = match proof::read(&file, &name, &wanted.domain, &expected) {
            Ok(checked) => checked,
            Err(why) => {
                damaged.push(why);
                continue;
            }
        };
        Kanidmd::offline(program, &wanted.domain, &paths.scratch, &paths.scratch)?
            .check_version(&checked.backup)
            .await?;
        if request.needs_trial {
            match proof::trial(program, &checked.backup, &file, paths).await {
                // Too little memory says nothing about the file.
                Err(why) if why.contains(WAS_STOPPED) => return Err(why),
                Err(why) => {
                    damaged.push(format!("{name} does not restore: {why}"));
                    continue;
                }
                Ok(()) => {}
            }
        }
        check_none_lives(repository, &questions, request).await?;
        hold(repository, backup).await;
        servers::stage(paths, &request.server, &file).await?;
        damaged.truncate(MAX_NAMED);
        return Ok(TaskResult {
            contents: checked.backup.contents,
            stored: Some(manifest.summary()),
            damaged,
            ..TaskResult::default()
        });
    }
    damaged.truncate(MAX_NAMED);
    Err(format!("None of its {} backups is whole. {}", candidates.len(), damaged.join(". ")))
}

/// Kaniop's manifests do not name the domain's UUID. So the newest whole file of each Kanidm is read, and its older ones
/// are taken to have the same until they are read themselves.
async fn learn_domains(repository: &Repository, backups: &mut [Backup], wanted: &Wanted) -> Result<(), String> {
    let is_unknown = |backup: &Backup| backup.domain_uuid.is_none() && backup.manifest.is_some();
    for index in 0..backups.len() {
        if !is_unknown(&backups[index]) || choice::candidates(&backups[index..=index], wanted).is_empty() {
            continue;
        }
        let uuid = match repository.fetch(&backups[index]).await {
            Ok((_, file)) => summarize(std::io::BufReader::new(file)).ok().map(|contents| contents.domain_uuid),
            // If it comes to this one, reading it again will say so.
            Err(Error::Damaged(_) | Error::NoKey(_)) => None,
            Err(error) => return Err(error.to_string()),
        };
        let writer = backups[index].writer_uid().to_owned();
        for backup in backups.iter_mut().filter(|backup| is_unknown(backup) && backup.writer_uid() == writer) {
            backup.domain_uuid.clone_from(&uuid);
        }
    }
    Ok(())
}

/// How to choose the writer of a backup.
fn consent(backup: &Backup, request: &Bootstrap) -> String {
    format!("add the annotation {BOOTSTRAP_FROM}={}/{}", backup.writer_uid(), request.consent_code)
}

fn may_still_run(backup: &Backup, evidence: &str, request: &Bootstrap) -> String {
    let source = backup.manifest.as_ref().map(|manifest| manifest.source.clone()).unwrap_or_default();
    format!(
        "Kanidm {}/{} {evidence}, so this one could split the directory in two. To start from its backups all the same, {}",
        source.namespace,
        source.kanidm_name,
        consent(backup, request)
    )
}

/// Asks each other Kanidm that has written one of the backups whether it still runs.
async fn ask_writers<'a>(
    repository: &Repository,
    backups: &[&'a Backup],
    request: &Bootstrap,
) -> Result<Vec<(&'a Backup, Question)>, String> {
    let mut asked = BTreeSet::from([request.own_uid.as_str()]);
    let mut questions = vec![];
    for backup in backups.iter().copied().filter(|backup| asked.insert(backup.writer_uid())) {
        if choice::may_be_live_kaniop(backups, backup.writer_uid(), Timestamp::now()) {
            return Err(may_still_run(backup, "runs Kaniop, and has not yet missed two backups", request));
        }
        let unasked =
            |error| may_still_run(backup, &format!("cannot be asked whether it still runs ({error})"), request);
        questions.push((backup, repository.ask(backup).await.map_err(unasked)?));
    }
    Ok(questions)
}

async fn check_none_lives(
    repository: &Repository,
    questions: &[(&Backup, Question)],
    request: &Bootstrap,
) -> Result<(), String> {
    for (backup, question) in questions {
        if repository.is_answered(question).await.map_err(|error| error.to_string())? {
            return Err(may_still_run(backup, "still runs and its schedule is not suspended", request));
        }
    }
    Ok(())
}
