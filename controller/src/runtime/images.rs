//! Logos. They are downloaded in the background, so that a slow host holds up no reconcile.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use kaniward_api::kanidm::ImageStatus;
use kaniward_certs::{Certificate, sha256};
use kaniward_client::image::{Downloader, Image};
use tokio::{sync::Semaphore, time::Instant};

use super::{conditions::Blocker, error::Error, sync::locked};

/// After this a URL is asked again, in case its content has changed.
const KEEP: Duration = Duration::from_hours(1);
const KEEP_FAILURE: Duration = Duration::from_mins(1);
const CONCURRENCY: usize = 16;
/// The reason of a blocker that ends within seconds.
pub const DOWNLOADING: &str = "Downloading";

type Download = Result<Arc<Image>, String>;
/// Empty until the download has ended, and then good until the instant.
type Slot = Arc<OnceLock<(Instant, Download)>>;

/// The downloads of one process.
#[derive(Clone, Debug)]
pub struct Images {
    downloader: Downloader,
    turns: Arc<Semaphore>,
    downloads: Arc<Mutex<HashMap<String, Slot>>>,
}

impl Images {
    /// `authorities` are trusted beside the public CAs.
    pub fn new(authorities: &[Certificate], allow_private: bool) -> Result<Self, Error> {
        let downloader = Downloader::new(authorities, allow_private)?;
        Ok(Self { downloader, turns: Arc::new(Semaphore::new(CONCURRENCY)), downloads: Arc::default() })
    }

    /// Nothing while the download is under way.
    fn get(&self, url: &str) -> Option<Download> {
        let mut downloads = locked(&self.downloads);
        downloads.retain(|_, slot| slot.get().is_none_or(|(until, _)| Instant::now() < *until));
        let start = || {
            let slot = Arc::new(OnceLock::new());
            let images = self.clone();
            let url = url.to_owned();
            let result = slot.clone();
            tokio::spawn(async move {
                let _turn = images.turns.acquire().await;
                let download = images.downloader.download(&url).await.map(Arc::new).map_err(|error| error.to_string());
                result.set((Instant::now() + if download.is_ok() { KEEP } else { KEEP_FAILURE }, download)).ok();
            });
            slot
        };
        downloads.entry(url.to_owned()).or_insert_with(start).get().map(|(_, download)| download.clone())
    }

    /// The image to upload, if Kanidm's digest `stored` is not that of the one at `url`.
    pub(crate) fn wanted(
        &self,
        url: &str,
        uploaded: Option<&ImageStatus>,
        stored: Option<&str>,
    ) -> Result<Option<Arc<Image>>, Blocker> {
        let in_place = uploaded.filter(|uploaded| uploaded.url == url && Some(uploaded.stored_hash.as_str()) == stored);
        match (self.get(url), in_place) {
            (Some(Ok(image)), _) => {
                Ok(in_place.is_none_or(|old| old.content_hash != sha256(&image.bytes)).then_some(image))
            }
            (_, Some(_)) => Ok(None),
            (None, None) => Err(Blocker::new(DOWNLOADING, "The image is being downloaded")),
            (Some(Err(error)), None) => {
                Err(Blocker::new("ImageDownloadError", format!("Cannot download the image: {error}")))
            }
        }
    }
}

/// What to remember of an upload, after which Kanidm has the digest `stored`.
pub fn uploaded(url: &str, image: &Image, stored: Option<&str>) -> ImageStatus {
    ImageStatus {
        url: url.to_owned(),
        etag: image.etag.clone(),
        last_modified: image.last_modified.clone(),
        content_length: image.bytes.len(),
        content_hash: sha256(&image.bytes),
        stored_hash: stored.unwrap_or_default().to_owned(),
    }
}
