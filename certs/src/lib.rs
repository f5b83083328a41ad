//! Certificate authorities, leaves, rotation and TLS configuration. The time is always an argument.

mod authority;
mod certificate;
mod error;
pub mod rotation;
pub mod tls;

pub use authority::{Authority, Purpose};
pub use certificate::{Certificate, Identity};
pub use error::Error;

/// A SHA-256 digest of several parts, in hex, that changes if a boundary between them moves.
pub fn digest<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    let mut context = ring::digest::Context::new(&ring::digest::SHA256);
    for part in parts {
        context.update(&(part.as_ref().len() as u64).to_be_bytes());
        context.update(part.as_ref());
    }
    hex(context.finish().as_ref())
}

/// The same [`digest`], which only a holder of `key` can make or check.
pub fn keyed_digest<T: AsRef<[u8]>>(key: &[u8], parts: impl IntoIterator<Item = T>) -> String {
    let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, key);
    hex(ring::hmac::sign(&key, digest(parts).as_bytes()).as_ref())
}

/// The plain SHA-256 of some bytes, in hex.
pub fn sha256(bytes: &[u8]) -> String {
    hex(ring::digest::digest(&ring::digest::SHA256, bytes).as_ref())
}

/// Bytes in lower-case hex.
pub fn hex(bytes: &[u8]) -> String {
    let digits = |byte: &u8| [byte >> 4, byte & 15].map(|half| char::from(b"0123456789abcdef"[usize::from(half)]));
    bytes.iter().flat_map(digits).collect()
}
