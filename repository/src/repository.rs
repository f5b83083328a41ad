//! Checking a repository, and storing, fetching and pruning its backups.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    path::PathBuf,
};

use jiff::Timestamp;
use kaniward_api::{
    backup::Contents,
    repository::{RepositorySpec, Role},
    schedule::time_zone,
    task::{Pruning, Writer},
};
use kaniward_certs::hex;
use ring::digest::{Context, SHA256};
use tokio::task::block_in_place;
use uuid::Uuid;

use crate::{
    Backup, Error, Inputs, Listing, Manifest,
    bucket::Bucket,
    encryption::{self, AGE},
    layout::{self, Folder},
    manifest::{self, Payload},
    retention::{self, Policy},
};

/// A bucket with backups.
pub struct Repository {
    pub(crate) bucket: Bucket,
    scratch: PathBuf,
}

impl Repository {
    /// Sends nothing yet. `scratch` needs room for a backup, twice.
    pub fn new(spec: RepositorySpec, inputs: Inputs, scratch: PathBuf) -> Self {
        Self { bucket: Bucket::new(spec, inputs), scratch }
    }

    pub(crate) fn cluster_folder(&self, writer: &Writer) -> String {
        layout::cluster(self.bucket.spec.prefix(), &writer.namespace, &writer.uid)
    }

    /// A file without a name, which is gone once it is closed.
    pub fn scratch_file(&self) -> Result<File, Error> {
        Ok(tempfile::tempfile_in(&self.scratch)?)
    }

    /// Whether it has been given any private key of age, right or wrong.
    pub fn has_age_identity(&self) -> bool {
        encryption::keys(&self.bucket.spec, &self.bucket.inputs).any(|key| key.contains("AGE-SECRET-KEY-"))
    }

    /// Tries the key and each role. If all is well except that deleting is not allowed, returns why not.
    pub async fn check(&self) -> Result<Option<String>, Error> {
        let Bucket { spec, inputs, .. } = &self.bucket;
        encryption::encrypt(spec, inputs, io::empty(), io::sink())?;
        let id = Uuid::new_v4().to_string();
        let key = layout::check(spec.prefix(), &id);
        self.bucket.put(&key, id.clone().into()).await?;
        let read = async {
            let folder = layout::check(spec.prefix(), "");
            let is_listed = self.bucket.list(&folder).await?.iter().any(|object| object.key == key);
            let is_same = self.bucket.get(&key, manifest::MAX_SIZE).await? == Some(id.into());
            let unseen = Error::Settings(format!("the reader does not find {key} as the writer has stored it"));
            (is_listed && is_same).then_some(()).ok_or(unseen)
        };
        let read = read.await;
        let deleted = self.delete_all([key]).await;
        read.and(deleted)
    }

    /// Every backup, whichever Kanidm wrote it.
    pub async fn list(&self) -> Result<Listing, Error> {
        Listing::read(&self.bucket, &layout::tenants(self.bucket.spec.prefix())).await
    }

    /// The backups in the folder of one Kanidm.
    pub async fn list_own(&self, writer: &Writer) -> Result<Listing, Error> {
        Listing::read(&self.bucket, &self.cluster_folder(writer)).await
    }

    /// The backup whose manifest has this key, if there is one.
    pub async fn find(&self, manifest_key: &str) -> Result<Option<Backup>, Error> {
        let folder = manifest_key.trim_end_matches(layout::MANIFEST);
        Ok(Listing::read(&self.bucket, folder).await?.backups.pop())
    }

    /// Stores a file as a new backup, which holds the data as it was at `time`.
    ///
    /// The manifest is written only once the payload has been read back, so that nothing less is ever listed.
    pub async fn store(
        &self,
        file: &mut (impl Read + Seek + Send),
        contents: &Contents,
        writer: &Writer,
        time: Timestamp,
    ) -> Result<Manifest, Error> {
        let Bucket { spec, inputs, .. } = &self.bucket;
        let folder = Folder { cluster: self.cluster_folder(writer), id: Uuid::new_v4().to_string() };
        let mut manifest = Manifest::new(folder.id.clone(), time, writer, contents);
        let mut stored = self.scratch_file()?;
        let plain = Digest::of(file)?;
        manifest.encryption = block_in_place(|| encryption::encrypt(spec, inputs, file, &mut stored))?;
        let sent = Digest::of(&mut stored)?;

        let is_age = manifest.encryption.as_ref().is_some_and(|encryption| encryption.at_rest == AGE);
        let key = folder.payload(&layout::payload_name(time)) + if is_age { ".age" } else { "" };
        self.bucket.upload(&key, &mut stored).await?;
        let mut read_back = Hasher::default();
        self.bucket.download(&key, sent.size, &mut read_back).await?;
        if read_back.finish() != sent {
            return Err(Error::Damaged(format!("{key} was not read back as it was written")));
        }

        manifest.payload = Payload { key, size_bytes: plain.size, sha256: plain.sha256 };
        if let Some(own) = &mut manifest.kaniward {
            own.stored_size_bytes = sent.size;
            own.stored_sha256 = sent.sha256;
        }
        let text = serde_json::to_vec_pretty(&manifest).map_err(io::Error::from)?;
        self.bucket.put(&folder.manifest(), text.clone()).await?;
        if self.bucket.get(&folder.manifest(), manifest::MAX_SIZE).await? != Some(text) {
            return Err(Error::Damaged(format!("{} was not read back as it was written", folder.manifest())));
        }
        Ok(manifest)
    }

    /// Downloads and decrypts a backup, and checks it against its manifest. Returns that, and a scratch file.
    pub async fn fetch<'a>(&self, backup: &'a Backup) -> Result<(&'a Manifest, File), Error> {
        let Bucket { spec, inputs, .. } = &self.bucket;
        let damaged = |why: &str| Error::Damaged(why.to_owned());
        let manifest = match (&backup.manifest, &backup.damage) {
            (Some(manifest), None) => manifest,
            (_, damage) => return Err(damaged(damage.as_deref().unwrap_or_default())),
        };
        let mut stored = self.scratch_file()?;
        self.bucket.download(&backup.folder.payload(&manifest.payload.key), backup.stored_size, &mut stored).await?;
        // This comes first, so that damage is never taken for a missing key.
        let received = Digest::of(&mut stored)?;
        if manifest.kaniward.as_ref().is_some_and(|own| own.stored_sha256 != received.sha256) {
            return Err(damaged("its payload has changed since it was written"));
        }
        let mut plain = self.scratch_file()?;
        block_in_place(|| encryption::decrypt(spec, inputs, manifest.encryption.as_ref(), stored, &mut plain))?;
        let expected = Digest { size: manifest.payload.size_bytes, sha256: manifest.payload.sha256.clone() };
        if Digest::of(&mut plain)? != expected {
            return Err(damaged("its file does not have the size and the SHA-256 in its manifest"));
        }
        Ok((manifest, plain))
    }

    /// The same, for a caller that needs the whole file in memory, as Kanidm's restore does anyway.
    pub async fn read<'a>(&self, backup: &'a Backup) -> Result<(&'a Manifest, Vec<u8>), Error> {
        let (manifest, mut file) = self.fetch(backup).await?;
        let mut content = vec![];
        file.read_to_end(&mut content)?;
        Ok((manifest, content))
    }

    /// Keeps a backup from being pruned for a day, by whichever cluster.
    pub async fn hold(&self, backup: &Backup) -> Result<(), Error> {
        self.bucket.put(&backup.folder.hold(), b"A restore is using this backup.\n".into()).await
    }

    /// Deletes what the retention of `writer`'s schedule does not keep. If deleting is not allowed, returns why not.
    pub async fn prune(&self, writer: &Writer, pruning: &Pruning, now: Timestamp) -> Result<Option<String>, Error> {
        let unknown = || Error::Settings("the time zone is unknown".to_owned());
        let zone = time_zone(pruning.time_zone.as_deref()).ok_or_else(unknown)?;
        let policy = Policy::new(&pruning.retention, self.bucket.spec.safety_retention(), zone);
        let listing = self.list_own(writer).await?;
        let mut keys = vec![];
        // The oldest go first, as a lock on them ends first. A manifest goes before its payload, so that a cut leaves no
        // half backup.
        for backup in retention::expired(&listing, writer, &policy, now).into_iter().rev() {
            keys.push(backup.folder.manifest());
            keys.extend(backup.manifest.as_ref().map(|manifest| backup.folder.payload(&manifest.payload.key)));
        }
        keys.extend(retention::litter(&listing, now).map(|object| object.key.clone()));
        self.delete_all(keys).await
    }

    async fn delete_all(&self, keys: impl IntoIterator<Item = String>) -> Result<Option<String>, Error> {
        if self.bucket.spec.credentials(Role::Deleter).is_none() {
            return Ok(Some("the repository has no deleter".to_owned()));
        }
        for key in keys {
            match self.bucket.delete(&key).await {
                Err(error) if error.is_forbidden() => return Ok(Some(error.to_string())),
                other => other?,
            }
        }
        Ok(None)
    }
}

#[derive(PartialEq, Eq)]
struct Digest {
    size: u64,
    sha256: String,
}

impl Digest {
    /// Reads a whole file, and leaves it ready to be read again.
    fn of(file: &mut (impl Read + Seek)) -> io::Result<Self> {
        let mut hasher = Hasher::default();
        file.rewind()?;
        block_in_place(|| io::copy(file, &mut hasher))?;
        file.rewind()?;
        Ok(hasher.finish())
    }
}

struct Hasher {
    size: u64,
    context: Context,
}

impl Default for Hasher {
    fn default() -> Self {
        Self { size: 0, context: Context::new(&SHA256) }
    }
}

impl Hasher {
    fn finish(self) -> Digest {
        Digest { size: self.size, sha256: hex(self.context.finish().as_ref()) }
    }
}

impl Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.size += bytes.len() as u64;
        self.context.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
