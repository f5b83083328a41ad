//! Requests to the store, each in its role. Files go in parts, at a limited rate.

use std::{
    fs::File,
    io::{Read, Write},
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::TryStreamExt;
use jiff::Timestamp;
use kaniward_api::repository::{RepositorySpec, Role};
use object_store::{GetOptions, ObjectStore, ObjectStoreExt, WriteMultipart, path::Path};
use tokio::time::{Instant, sleep_until};

use crate::{Error, Inputs, store};

/// S3 wants at least 5 MiB, and R2 parts of equal size.
const PART_SIZE: usize = 8 << 20;

/// An object as a listing shows it.
#[derive(Clone, Debug)]
pub struct Object {
    pub key: String,
    pub size: u64,
    pub modified: Timestamp,
}

pub struct Bucket {
    pub spec: RepositorySpec,
    pub inputs: Inputs,
    /// One for each role, made when it is first needed, since a caller may lack the credentials of the others.
    clients: [OnceLock<Arc<dyn ObjectStore>>; 3],
}

fn path(key: &str) -> Result<Path, Error> {
    Path::parse(key).map_err(|error| Error::Settings(error.to_string()))
}

/// For `map_err`: says who failed at what.
fn failed(role: Role, verb: &str, key: &str) -> impl Fn(object_store::Error) -> Error + use<> {
    let action = format!("{verb} {key}");
    move |source| Error::Store { role, action: action.clone(), source: Box::new(source) }
}

impl Bucket {
    pub fn new(spec: RepositorySpec, inputs: Inputs) -> Self {
        Self { spec, inputs, clients: Default::default() }
    }

    fn client(&self, role: Role) -> Result<&dyn ObjectStore, Error> {
        let slot = &self.clients[role as usize];
        if let Some(client) = slot.get() {
            return Ok(&**client);
        }
        let client = store::connect(&self.spec, &self.inputs, role)
            .map_err(|error| Error::Settings(format!("the {role} cannot connect: {error}")))?;
        Ok(&**slot.get_or_init(|| client))
    }

    /// Every object in a folder, and in those below it.
    pub async fn list(&self, folder: &str) -> Result<Vec<Object>, Error> {
        let objects = self.client(Role::Reader)?.list(Some(&path(folder)?)).map_ok(|object| Object {
            key: object.location.into(),
            size: object.size,
            modified: Timestamp::from_second(object.last_modified.timestamp()).unwrap_or_default(),
        });
        objects.try_collect().await.map_err(failed(Role::Reader, "list", folder))
    }

    pub async fn put(&self, key: &str, content: Vec<u8>) -> Result<(), Error> {
        let put = self.client(Role::Writer)?.put(&path(key)?, content.into()).await;
        put.map(drop).map_err(failed(Role::Writer, "write", key))
    }

    /// A small object, if it exists. It is cut off after `limit` bytes.
    pub async fn get(&self, key: &str, limit: usize) -> Result<Option<Vec<u8>>, Error> {
        let failed = failed(Role::Reader, "read", key);
        let mut parts = match self.client(Role::Reader)?.get(&path(key)?).await.map_err(&failed) {
            Err(error) if error.is_not_found() => return Ok(None),
            found => found?.into_stream(),
        };
        let mut content = vec![];
        while let Some(part) = parts.try_next().await.map_err(&failed)?.filter(|_| content.len() < limit) {
            content.extend(part);
        }
        content.truncate(limit);
        Ok(Some(content))
    }

    pub async fn delete(&self, key: &str) -> Result<(), Error> {
        match self.client(Role::Deleter)?.delete(&path(key)?).await.map_err(failed(Role::Deleter, "delete", key)) {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    /// Uploads the rest of a file. The object appears only when it is whole.
    pub async fn upload(&self, key: &str, file: &mut File) -> Result<(), Error> {
        let failed = failed(Role::Writer, "write", key);
        let mut pace = Pace::new(self.spec.limits.as_ref().and_then(|limits| limits.max_upload_bytes_per_second));
        let mut part = read_part(file)?;
        if part.len() < PART_SIZE {
            pace.wait(part.len() as u64).await;
            return self.put(key, part).await;
        }
        let upload = self.client(Role::Writer)?.put_multipart(&path(key)?).await.map_err(&failed)?;
        let mut upload = WriteMultipart::new_with_chunk_size(upload, PART_SIZE);
        let send = async {
            while !part.is_empty() {
                pace.wait(part.len() as u64).await;
                upload.put(part.into());
                upload.wait_for_capacity(self.spec.concurrent_parts()).await.map_err(&failed)?;
                part = read_part(file)?;
            }
            upload.wait_for_capacity(0).await.map_err(&failed)
        };
        if let Err(error) = send.await {
            upload.abort().await.ok();
            return Err(error);
        }
        upload.finish().await.map(drop).map_err(failed)
    }

    /// Writes an object of `size` bytes to `sink`.
    pub async fn download(&self, key: &str, size: u64, sink: &mut (impl Write + Send)) -> Result<(), Error> {
        let failed = failed(Role::Reader, "read", key);
        let mut pace = Pace::new(self.spec.limits.as_ref().and_then(|limits| limits.max_download_bytes_per_second));
        for start in (0..size).step_by(PART_SIZE) {
            let end = size.min(start + PART_SIZE as u64);
            pace.wait(end - start).await;
            let options = GetOptions { range: Some((start..end).into()), ..GetOptions::default() };
            let mut pieces =
                self.client(Role::Reader)?.get_opts(&path(key)?, options).await.map_err(&failed)?.into_stream();
            while let Some(piece) = pieces.try_next().await.map_err(&failed)? {
                sink.write_all(&piece)?;
            }
        }
        Ok(())
    }
}

fn read_part(file: &mut File) -> Result<Vec<u8>, Error> {
    let mut part = Vec::with_capacity(PART_SIZE);
    file.take(PART_SIZE as u64).read_to_end(&mut part)?;
    Ok(part)
}

/// Keeps the average rate of a transfer under a limit, by waiting before each part.
struct Pace {
    bytes_per_second: Option<u64>,
    start: Instant,
    bytes: u64,
}

impl Pace {
    fn new(bytes_per_second: Option<i64>) -> Self {
        Self {
            bytes_per_second: bytes_per_second.and_then(|rate| rate.try_into().ok()),
            start: Instant::now(),
            bytes: 0,
        }
    }

    /// How long after the start this many more bytes may have been sent. A limit of 0 is none.
    fn due(&mut self, bytes: u64) -> Duration {
        self.bytes += bytes;
        Duration::from_millis(self.bytes_per_second.and_then(|rate| (self.bytes * 1000).checked_div(rate)).unwrap_or(0))
    }

    async fn wait(&mut self, bytes: u64) {
        sleep_until(self.start + self.due(bytes)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_waits_until_the_limit_allows_all_that_has_been_sent() {
        for (limit, expected) in [(Some(1000), [500, 2500]), (Some(0), [0, 0]), (None, [0, 0])] {
            let mut pace = Pace::new(limit);
            assert_eq!([500, 2000].map(|bytes| pace.due(bytes).as_millis()), expected);
        }
    }
}
