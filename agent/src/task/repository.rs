//! The work of repositories, schedules and records.

use std::{
    fs::File,
    io::{BufReader, Seek},
    path::Path,
};

use jiff::Timestamp;
use kaniward_api::{
    backup::Contents,
    layout::Paths,
    repository::{EncryptionMode, RepositorySpec},
    task::{Destination, Origin, RepositoryTask, Task, TaskResult, Wanted, Work, Writer},
};
use kaniward_archive::summarize;
use kaniward_client::Error as CallError;
use kaniward_repository::{ANSWER_PERIOD, Backup, Error, Inputs, Manifest, Repository, choice};
use tokio::{task::block_in_place, time::sleep};
use tracing::{info, warn};

use super::{
    bootstrap, proof,
    servers::{connect, with_retries},
    transfer::perform,
};

pub fn open(spec: &RepositorySpec, paths: &Paths) -> Repository {
    Repository::new(spec.clone(), Inputs::mounted(spec, paths), paths.scratch.clone())
}

/// A restore that may not write to the bucket goes on without a hold. At worst it fails, having changed nothing.
pub async fn hold(repository: &Repository, backup: &Backup) {
    if let Err(error) = repository.hold(backup).await {
        warn!(%error, "cannot keep the backup from being pruned");
    }
}

fn result_of(manifest: &Manifest) -> TaskResult {
    TaskResult { contents: manifest.contents(), stored: Some(manifest.summary()), ..TaskResult::default() }
}

/// Carries a task out, and returns what it has found or why it could not.
pub async fn work_on_repository(task: &RepositoryTask, paths: &Paths, program: &Path) -> Result<TaskResult, String> {
    let repository = open(&task.repository, paths);
    match &task.work {
        Work::Check => {
            let undeletable = repository.check().await.map_err(|error| error.to_string())?;
            Ok(TaskResult { undeletable, ..TaskResult::default() })
        }
        Work::Verify(manifest_key) => verify(&repository, manifest_key).await.map_err(|error| error.to_string()),
        Work::BackUp { writer, servers, local_versions, pruning } => {
            let started = Timestamp::now();
            let mut file = export(&repository, writer, servers, *local_versions, paths).await?;
            let contents = block_in_place(|| summarize(BufReader::new(&file)))
                .map_err(|why| format!("The export is no good: {why}"))?;
            let manifest =
                repository.store(&mut file, &contents, writer, started).await.map_err(|error| error.to_string())?;
            info!(id = manifest.backup_id, "stored a backup, and read it back");
            // The backup is good, whatever becomes of the old ones.
            let pruned = repository.prune(writer, pruning, Timestamp::now()).await;
            Ok(TaskResult {
                undeletable: pruned.unwrap_or_else(|error| Some(error.to_string())),
                ..result_of(&manifest)
            })
        }
        Work::Drill { writer, servers } => drill(&repository, &task.repository, writer, servers, paths, program).await,
        Work::Bootstrap(request) => bootstrap::stage(&repository, request, paths, program).await,
        Work::Answer(writer) => answer(&task.repository, writer, paths).await,
    }
}

/// Damage is a result, since trying again would not help. Without a key, an object is checked as far as that goes.
async fn verify(repository: &Repository, manifest_key: &str) -> Result<TaskResult, Error> {
    let damaged = |why: String| TaskResult { damaged: vec![why], ..TaskResult::default() };
    let Some(backup) = repository.find(manifest_key).await? else {
        return Ok(damaged("its manifest does not exist".to_owned()));
    };
    match (repository.fetch(&backup).await, &backup.manifest) {
        (Ok((manifest, _)), _) => Ok(result_of(manifest)),
        (Err(Error::NoKey(_)), Some(manifest)) if manifest.kaniward.is_some() => Ok(result_of(manifest)),
        (Err(Error::Damaged(why)), _) => Ok(damaged(why)),
        (Err(error), _) => Err(error),
    }
}

/// A new backup from the first of the servers that is Ready, in a scratch file.
async fn export(
    repository: &Repository,
    writer: &Writer,
    servers: &[String],
    keep: usize,
    paths: &Paths,
) -> Result<File, String> {
    let from_one = async |address: &str| {
        let scratch = |error: &dyn std::fmt::Display| CallError::Transport(error.to_string());
        let mut file = repository.scratch_file().map_err(|error| scratch(&error))?;
        connect(paths, address).await?.export_to(&writer.domain_uuid, keep, &mut file).await?;
        file.rewind().map(|()| file).map_err(|error| scratch(&error))
    };
    let from_any = async || {
        let mut outcome = Err(CallError::Transport("the Kanidm has no server".to_owned()));
        for address in servers {
            match (from_one(address).await, &outcome) {
                (Ok(file), _) => return Ok(file),
                // A server whose backup has failed says more than one that is away, and is not to be asked again.
                (_, Err(CallError::Status { status: 500, .. })) => {}
                (failure, _) => outcome = failure,
            }
        }
        outcome
    };
    with_retries(from_any).await.map_err(|error| format!("No server gives a backup: {error}"))
}

async fn drill(
    repository: &Repository,
    spec: &RepositorySpec,
    writer: &Writer,
    servers: &[String],
    paths: &Paths,
    program: &Path,
) -> Result<TaskResult, String> {
    let listing = repository.list_own(writer).await.map_err(|error| error.to_string())?;
    let wanted =
        Wanted { domain: writer.domain.clone(), domain_uuid: Some(writer.domain_uuid.clone()), ..Wanted::default() };
    let newest =
        *choice::candidates(&listing.backups, &wanted).first().ok_or("The repository has no backup of this Kanidm")?;
    let name = format!("Backup {}", newest.id());
    let uses_age = spec.encryption.as_ref().is_some_and(|encryption| encryption.mode == EncryptionMode::Age);
    match repository.read(newest).await {
        Ok((manifest, file)) => {
            let checked = proof::read(&file, &name, &writer.domain, &manifest.contents())?;
            proof::trial(program, &checked.backup, &file, paths).await?;
            Ok(TaskResult { warnings: checked.dangling_references, ..result_of(manifest) })
        }
        // The cluster has only the public key, and the object is as it was written. What can still be proven is a new
        // backup, before it is encrypted.
        Err(Error::NoKey(_)) if uses_age && !repository.has_age_identity() => {
            let mut outcome = Err("The Kanidm has no server".to_owned());
            for server in servers {
                let task = Task {
                    kanidm: writer.name.clone(),
                    domain: writer.domain.clone(),
                    expected: Contents { domain_uuid: writer.domain_uuid.clone(), ..Contents::default() },
                    from: Origin::Server(server.clone()),
                    to: Destination::Repository(Box::new((spec.clone(), writer.clone()))),
                };
                outcome = Box::pin(perform(&task, paths, program)).await;
                if outcome.is_ok() {
                    break;
                }
            }
            outcome.map(|result| TaskResult { is_substitute: true, ..result })
        }
        Err(error) => Err(format!("{name} cannot be read: {error}")),
    }
}

async fn answer(spec: &RepositorySpec, writer: &Writer, paths: &Paths) -> ! {
    let mut repository = open(spec, paths);
    let mut last_question = vec![];
    let mut last_failure = None;
    loop {
        let failure = repository.answer(writer, &mut last_question).await.err().map(|error| error.to_string());
        if let Some(error) = failure.as_ref().filter(|_| failure != last_failure) {
            warn!(error, "cannot tell other clusters that this one runs");
        }
        if failure.is_some() {
            // The mounted credentials may have been replaced.
            repository = open(spec, paths);
        }
        last_failure = failure;
        sleep(ANSWER_PERIOD).await;
    }
}
