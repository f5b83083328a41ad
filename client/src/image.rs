//! Downloading logos from URLs that tenants choose.

use std::{
    net::{IpAddr, Ipv4Addr},
    time::Duration,
};

use kaniward_certs::{Certificate, tls};
use reqwest::{
    dns::{Addrs, Name, Resolve, Resolving},
    header::{ETAG, LAST_MODIFIED},
    redirect::Policy,
};
use url::{Host, Url};

use crate::Error;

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
        let guard = Guard { allow_private };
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

/// Judges the very addresses that are dialled, so that a name cannot change its answer in between.
#[derive(Clone, Copy, Debug)]
struct Guard {
    allow_private: bool,
}

impl Guard {
    fn allows(self, address: IpAddr) -> bool {
        self.allow_private || is_public(address)
    }

    /// An address in a URL never meets the resolver.
    fn check(self, url: &Url) -> Result<(), &'static str> {
        match url.host() {
            _ if url.scheme() != "https" => Err("only https:// is followed"),
            Some(Host::Ipv4(address)) if !self.allows(address.into()) => Err(NOT_PUBLIC),
            Some(Host::Ipv6(address)) if !self.allows(address.into()) => Err(NOT_PUBLIC),
            _ => Ok(()),
        }
    }
}

impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = *self;
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let allowed: Vec<_> = found.filter(|address| guard.allows(address.ip())).collect();
            if allowed.is_empty() { Err(NOT_PUBLIC.into()) } else { Ok(Box::new(allowed.into_iter()) as Addrs) }
        })
    }
}

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            let is_special = matches!(
                address.octets(),
                [0 | 224..=255, ..] | [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18 | 19, ..]
            );
            !(is_special || address.is_private() || address.is_loopback() || address.is_link_local())
        }
        IpAddr::V6(address) => match address.segments() {
            // NAT64 and 6to4 lead to the IPv4 address inside.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                is_public(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
            }
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(host: &str) -> Result<(), &'static str> {
        Guard { allow_private: false }.check(&Url::parse(&format!("https://{host}/logo.png")).unwrap())
    }

    #[test]
    fn only_public_addresses_pass_however_they_are_written() {
        let private = "127.0.0.1 0x7f.1 2130706433 0.0.0.0 10.1.2.3 172.31.0.1 192.168.0.1 169.254.0.1 100.64.0.1 \
                       [::1] [::] [fe80::1] [fd00::1] [::ffff:10.0.0.1] [64:ff9b::a00:1] [2002:7f00:1::]";
        for host in private.split(' ') {
            assert_eq!(verdict(host), Err(NOT_PUBLIC), "{host}");
        }
        for host in ["203.0.113.7", "172.32.0.1", "[2001:db8::1]", "[64:ff9b::cb00:7107]", "example.com"] {
            assert_eq!(verdict(host), Ok(()), "{host}");
        }
    }
}
