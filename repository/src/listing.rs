//! What is in a repository. There is no index, so it is worked out from the keys and the manifests.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use crate::{
    Error, Manifest,
    bucket::{Bucket, Object},
    layout::{Folder, Key},
    manifest,
};

const CONCURRENT_READS: usize = 16;

/// A backup that has a manifest, whether or not it is whole.
#[derive(Clone, Debug)]
pub struct Backup {
    pub(crate) folder: Folder,
    /// Its manifest, unless that is damaged.
    pub manifest: Option<Manifest>,
    /// When it was made, or else when its manifest was written.
    pub time: Timestamp,
    /// The identity of its domain. For one of Kaniop's, that is known only once the file has been read.
    pub domain_uuid: Option<String>,
    /// What is wrong with it, as far as a listing shows.
    pub damage: Option<String>,
    /// The size of its payload in the bucket.
    pub(crate) stored_size: u64,
}

/// The backups in a folder, and what else retention needs to know of it.
#[derive(Debug, Default)]
pub struct Listing {
    /// The newest first.
    pub backups: Vec<Backup>,
    /// Our payloads that have no manifest: what a cut upload or a cut pruning leaves.
    pub(crate) orphans: Vec<Object>,
    /// Each hold, with the backup that it is for.
    pub(crate) holds: Vec<(Folder, Object)>,
}

impl Backup {
    /// Its id.
    pub fn id(&self) -> &str {
        &self.folder.id
    }

    /// The key of its manifest.
    pub fn manifest_key(&self) -> String {
        self.folder.manifest()
    }

    /// The uid of the Kanidm that wrote it.
    pub fn writer_uid(&self) -> &str {
        self.folder.cluster.rsplit('/').next().unwrap_or_default()
    }

    /// `sizes` has the size of each object by its key.
    fn new(folder: Folder, modified: Timestamp, text: &[u8], sizes: &BTreeMap<&str, u64>) -> Self {
        let parsed = Manifest::parse(text);
        let size =
            parsed.as_ref().ok().and_then(|manifest| sizes.get(&*folder.payload(&manifest.payload.key)).copied());
        let own = parsed.as_ref().ok().and_then(|manifest| manifest.kaniward.as_ref());
        let damage = match (&parsed, size, own.map(|own| own.stored_size_bytes)) {
            (Err(why), ..) => Some(why.clone()),
            (_, None, _) => Some("its payload is missing".to_owned()),
            (_, Some(size), Some(expected)) if size != expected => {
                Some(format!("its payload has {size} bytes, not {expected}"))
            }
            _ => None,
        };
        Self {
            folder,
            time: parsed.as_ref().map_or(modified, |manifest| manifest.created_at),
            domain_uuid: own.map(|own| own.domain_uuid.clone()),
            damage,
            stored_size: size.unwrap_or(0),
            manifest: parsed.ok(),
        }
    }
}

impl Listing {
    pub(crate) async fn read(bucket: &Bucket, folder: &str) -> Result<Self, Error> {
        let objects = bucket.list(folder).await?;
        let mut listing = Self::default();
        let mut manifests = vec![];
        let mut payloads = vec![];
        for object in &objects {
            match Key::parse(bucket.spec.prefix(), &object.key) {
                Key::Manifest(folder) => manifests.push((folder, object.modified)),
                Key::Payload { folder, is_ours: true } => payloads.push((folder, object)),
                Key::Hold(folder) => listing.holds.push((folder, object.clone())),
                Key::Payload { .. } | Key::Other => {}
            }
        }
        let committed: BTreeSet<_> = manifests.iter().map(|(folder, _)| folder.clone()).collect();
        let orphans = payloads.into_iter().filter(|(folder, _)| !committed.contains(folder));
        listing.orphans = orphans.map(|(_, object)| object.clone()).collect();

        let sizes = objects.iter().map(|object| (object.key.as_str(), object.size)).collect();
        let read = async |(folder, modified): (Folder, Timestamp)| {
            // One that has gone since it was listed has just been pruned.
            let text = bucket.get(&folder.manifest(), manifest::MAX_SIZE).await?;
            Ok::<_, Error>(text.map(|text| Backup::new(folder, modified, &text, &sizes)))
        };
        let backups: Vec<_> =
            stream::iter(manifests).map(read).buffer_unordered(CONCURRENT_READS).try_collect().await?;
        listing.backups = backups.into_iter().flatten().collect();
        listing.backups.sort_by(|a, b| (b.time, &b.folder).cmp(&(a.time, &a.folder)));
        Ok(listing)
    }
}

#[cfg(test)]
impl Backup {
    /// A whole backup that this writer made at this time.
    pub(crate) fn of(writer: &kaniward_api::task::Writer, id: &str, time: Timestamp) -> Self {
        let contents = kaniward_api::backup::Contents { domain_uuid: writer.domain_uuid.clone(), ..<_>::default() };
        let manifest = Manifest::new(id.to_owned(), time, writer, &contents);
        let folder = Folder { cluster: crate::layout::cluster("", &writer.namespace, &writer.uid), id: id.to_owned() };
        let payload = folder.payload("");
        Self::new(folder, time, &serde_json::to_vec(&manifest).unwrap(), &[(&*payload, 0)].into())
    }
}
