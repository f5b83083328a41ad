//! Downloading logos from URLs that tenants choose.

use std::time::Duration;

use kaniward_certs::{Certificate, tls};
use reqwest::{
    header::{ETAG, LAST_MODIFIED},
    redirect::Policy,
};
use url::Url;

use crate::{Error, guard::Guard};

/// The most that Kanidm takes.
const MAX_KIB: usize = 256;
const MAX_REDIRECTS: usize = 3;
const TIMEOUT: Duration = Duration::from_secs(10);
const NOT_PUBLIC: &str = "its address is not public. The chart value imageDownloads.allowPrivateHosts allows that";

/// An image of a type that Kanidm takes.
#[derive(Clone, Debug)]
pub struct Image {
    /// The file.
    pub bytes: Vec<u8>,
    /// Its media type, going by its content.
    pub media_type: &'static str,
    /// The ETag that it came with.
    pub etag: Option<String>,
    /// Its Last-Modified header.
    pub last_modified: Option<String>,
}

/// A client for HTTPS only, with limits on size, time and redirects.
#[derive(Clone, Debug)]
pub struct Downloader {
    client: reqwest::Client,
    guard: Guard,
}

impl Downloader {
    /// One that trusts the public CAs and `authorities`.
    pub fn new(authorities: &[Certificate], allow_private: bool) -> Result<Self, Error> {
        let guard = Guard { allow_private, refusal: NOT_PUBLIC };
        let redirects = Policy::custom(move |attempt| match guard.check(attempt.url()) {
            _ if attempt.previous().len() > MAX_REDIRECTS => attempt.error("it redirects too often"),
            Ok(()) => attempt.follow(),
            Err(reason) => attempt.error(reason),
        });
        // A proxy would resolve the name itself, behind the guard's back.
        let builder = reqwest::Client::builder().no_proxy().dns_resolver(guard).redirect(redirects).timeout(TIMEOUT);
        let builder = builder.user_agent(concat!("kaniward/", env!("CARGO_PKG_VERSION")));
        Ok(Self { client: builder.tls_backend_preconfigured(tls::public_client(authorities)?).build()?, guard })
    }

    /// Downloads an image. No error repeats what the server sent.
    pub async fn download(&self, url: &str) -> Result<Image, Error> {
        let refused = |reason: &str| Error::Transport(reason.to_owned());
        let url = Url::parse(url).map_err(|error| refused(&error.to_string()))?;
        self.guard.check(&url).map_err(refused)?;
        let mut response = self.client.get(url).send().await?;
        if !response.status().is_success() {
            return Err(refused(&format!("HTTP {}", response.status())));
        }
        let header =
            |name| response.headers().get(name)?.to_str().ok().filter(|text| text.len() < 256).map(str::to_owned);
        let etag = header(ETAG);
        let last_modified = header(LAST_MODIFIED);
        let mut bytes = vec![];
        while let Some(chunk) = response.chunk().await? {
            bytes.extend(chunk);
            if bytes.len() > MAX_KIB << 10 {
                return Err(refused(&format!("it is larger than {MAX_KIB} KiB")));
            }
        }
        let media_type = media_type(&bytes).ok_or_else(|| refused("it is not a PNG, JPEG, GIF, SVG or WebP image"))?;
        Ok(Image { bytes, media_type, etag, last_modified })
    }
}

fn media_type(bytes: &[u8]) -> Option<&'static str> {
    let has = |text: &[u8]| bytes.windows(text.len()).any(|window| window.eq_ignore_ascii_case(text));
    match bytes {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => (has(b"<svg") && !has(b"<html")).then_some("image/svg+xml"),
    }
}
