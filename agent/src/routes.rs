//! The routes behind mutual TLS. They pass orders to the supervisor, which takes one at a time.

use std::{fs, io, path::PathBuf};

use axum::{
    Json, Router,
    body::Bytes,
    extract::{DefaultBodyLimit, Path, Query, State},
    http::StatusCode,
    routing::{get, post, put},
};
use kaniward_api::layout::{Paths, is_file_name};
use kaniward_client::agent::{
    EXPORT_PATH, KEPT_PATH, ORDER_PATH, Order, Outcome, REPORT_PATH, Report, SEED_PATH, STAGE_PATH, UPLOAD_PATH,
    upload_name,
};
use serde::Deserialize;
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::block_in_place,
};

use crate::{
    backup_folder, disk,
    request::{Refusal, ReplySender, Request},
    view::View,
    volume,
};

/// The largest backup that can be staged. Holding it in memory is acceptable, since Kanidm does the same to make one.
const MAX_BACKUP: usize = 1 << 30;

type Supervisor = mpsc::Sender<Request>;
type Reply<T> = Result<T, (StatusCode, String)>;

pub fn routes(view: watch::Receiver<View>, supervisor: Supervisor, paths: &Paths) -> Router {
    let stage_at =
        |target: PathBuf| put(stage).layer(DefaultBodyLimit::max(MAX_BACKUP)).with_state((paths.clone(), target));
    Router::new()
        .route(REPORT_PATH, get(report).with_state(view))
        .route(ORDER_PATH, post(order).with_state(supervisor.clone()))
        .route(&format!("{EXPORT_PATH}/{{domain}}"), get(export).with_state(supervisor))
        .route(KEPT_PATH, post(stored_backup).with_state(paths.clone()))
        .route(
            &format!("{UPLOAD_PATH}/{{id}}"),
            put(upload).delete(delete_upload).layer(DefaultBodyLimit::max(MAX_BACKUP)).with_state(paths.clone()),
        )
        .route(STAGE_PATH, stage_at(backup_folder::staged(paths)))
        .route(SEED_PATH, stage_at(backup_folder::staged_seed(paths)))
}

async fn report(State(view): State<watch::Receiver<View>>) -> Json<Report> {
    Json(view.borrow().report.clone())
}

async fn order(State(supervisor): State<Supervisor>, Json(order): Json<Order>) -> Reply<Json<Outcome>> {
    send_request(&supervisor, |reply| Request::Order { order, reply }).await.map(Json)
}

#[derive(Deserialize)]
struct ExportQuery {
    #[serde(default)]
    keep: usize,
}

async fn export(
    State(supervisor): State<Supervisor>,
    Path(domain_uuid): Path<String>,
    Query(ExportQuery { keep }): Query<ExportQuery>,
) -> Reply<Vec<u8>> {
    send_request(&supervisor, |reply| Request::Export { domain_uuid, keep, reply }).await
}

async fn stored_backup(State(paths): State<Paths>, Json(name): Json<String>) -> Reply<Vec<u8>> {
    if !is_file_name(&name) {
        return Err((StatusCode::BAD_REQUEST, "that is not a file in the backup folder".to_owned()));
    }
    let mut path = paths.backups().join(&name);
    // Kaniop's manifests name a file beside the database.
    if !path.exists() && name.ends_with(".json.gz") {
        path = paths.data.join(name);
    }
    tokio::fs::read(path).await.map_err(|error| io_failure(&error))
}

async fn upload(State(paths): State<Paths>, Path(id): Path<u64>, file: Bytes) -> Reply<()> {
    block_in_place(|| backup_folder::store(&paths, &upload_name(id), &file)).map_err(|error| io_failure(&error))
}

async fn delete_upload(State(paths): State<Paths>, Path(id): Path<u64>) -> Reply<()> {
    match tokio::fs::remove_file(paths.backups().join(upload_name(id))).await {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(io_failure(&error)),
        _ => Ok(()),
    }
}

async fn stage(State((paths, target)): State<(Paths, PathBuf)>, file: Bytes) -> Reply<()> {
    let write = || {
        fs::create_dir_all(disk::agent_folder(&paths))?;
        volume::write_atomically(&target, &file, 0o600)
    };
    block_in_place(write).map_err(|error| io_failure(&error))
}

fn io_failure(error: &io::Error) -> (StatusCode, String) {
    let is_absent = error.kind() == io::ErrorKind::NotFound;
    (if is_absent { StatusCode::NOT_FOUND } else { StatusCode::INTERNAL_SERVER_ERROR }, error.to_string())
}

async fn send_request<T>(supervisor: &Supervisor, request: impl FnOnce(ReplySender<T>) -> Request) -> Reply<T> {
    let stopping = || (StatusCode::SERVICE_UNAVAILABLE, "the server is stopping".to_owned());
    let (reply, outcome) = oneshot::channel();
    supervisor.send(request(reply)).await.map_err(|_| stopping())?;
    outcome.await.map_err(|_| stopping())?.map_err(|refusal| match refusal {
        Refusal::Stale(_) => (StatusCode::CONFLICT, refusal.to_string()),
        Refusal::Failed(_) => (StatusCode::INTERNAL_SERVER_ERROR, refusal.to_string()),
    })
}
