//! The clientSide mode, byte for byte as Kaniop has it.
//!
//! Each backup has a data key of its own, which the manifest holds encrypted under the master key. The file is encrypted
//! in chunks with AES-256-GCM. Nothing marks the last one, so only the manifest's digest shows a cut.

use std::io::{self, Read, Write};

use base64::{Engine, prelude::BASE64_STANDARD};
use kaniward_certs::sha256;
use ring::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    error::Unspecified,
    rand::{SecureRandom, SystemRandom},
};

use crate::{Error, manifest::ClientSide};

const ALGORITHM: &str = "AES-256-GCM";
const CHUNK_SIZE: usize = 8 << 20;
/// A chunk is held in memory, so a manifest cannot ask for any size.
const MAX_CHUNK_SIZE: usize = 64 << 20;

pub struct MasterKey {
    key: LessSafeKey,
    fingerprint: String,
}

impl MasterKey {
    /// Reads 32 bytes of text, or the base64 of 32 bytes.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let bytes = if text.len() == 32 { text.into() } else { BASE64_STANDARD.decode(text).ok()? };
        Some(Self { key: key(&bytes).ok()?, fingerprint: format!("{:.16}", sha256(&bytes)) })
    }
}

fn key(bytes: &[u8]) -> Result<LessSafeKey, Unspecified> {
    UnboundKey::new(&AES_256_GCM, bytes).map(LessSafeKey::new)
}

fn random<const N: usize>() -> Result<[u8; N], Unspecified> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map(|()| bytes)
}

fn chunk_nonce(salt: &[u8], index: u64) -> Result<Nonce, Unspecified> {
    Nonce::try_assume_unique_for_key(&[salt, &index.to_le_bytes()].concat())
}

/// Calls `convert` on each chunk of `size` bytes, with its index, and writes what that leaves.
fn convert_chunks(
    mut input: impl Read,
    mut output: impl Write,
    size: usize,
    convert: impl Fn(u64, &mut Vec<u8>) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut chunk = Vec::with_capacity(size + AES_256_GCM.tag_len());
    for index in 0.. {
        chunk.clear();
        if input.by_ref().take(size as u64).read_to_end(&mut chunk)? == 0 {
            break;
        }
        convert(index, &mut chunk)?;
        output.write_all(&chunk)?;
    }
    Ok(())
}

pub fn encrypt(master: &MasterKey, plain: impl Read, stored: impl Write) -> Result<ClientSide, Error> {
    let failed = |_: Unspecified| Error::Scratch(io::Error::other("the cipher has failed"));
    let secret = random::<32>().map_err(failed)?;
    let salt = random::<4>().map_err(failed)?;
    let nonce = random::<NONCE_LEN>().map_err(failed)?;
    let data_key = key(&secret).map_err(failed)?;
    let mut wrapped = secret.to_vec();
    master
        .key
        .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut wrapped)
        .map_err(failed)?;
    convert_chunks(plain, stored, CHUNK_SIZE, |index, chunk| {
        chunk_nonce(&salt, index)
            .and_then(|nonce| data_key.seal_in_place_append_tag(nonce, Aad::empty(), chunk))
            .map_err(failed)
    })?;
    Ok(ClientSide {
        algorithm: ALGORITHM.to_owned(),
        wrapped_dek: BASE64_STANDARD.encode([&nonce, &wrapped[..]].concat()),
        nonce_salt: BASE64_STANDARD.encode(salt),
        chunk_size_bytes: CHUNK_SIZE,
        kek_fingerprint: master.fingerprint.clone(),
    })
}

pub fn decrypt(
    mut masters: impl Iterator<Item = MasterKey>,
    envelope: &ClientSide,
    stored: impl Read,
    plain: impl Write,
) -> Result<(), Error> {
    let fingerprint = &envelope.kek_fingerprint;
    let missing = format!(
        "its master key is missing. Add to encryption.decryptionKeyRefs the one whose SHA-256 starts with {fingerprint:.16}"
    );
    let master = masters.find(|master| master.fingerprint == *fingerprint).ok_or(Error::NoKey(missing))?;
    let unwrap = || {
        let mut wrapped = BASE64_STANDARD.decode(&envelope.wrapped_dek).ok()?;
        let (nonce, sealed) = wrapped.split_at_mut_checked(NONCE_LEN)?;
        let secret =
            master.key.open_in_place(Nonce::try_assume_unique_for_key(nonce).ok()?, Aad::empty(), sealed).ok()?;
        let is_known = envelope.algorithm == ALGORITHM && (1..=MAX_CHUNK_SIZE).contains(&envelope.chunk_size_bytes);
        key(secret).ok().zip(BASE64_STANDARD.decode(&envelope.nonce_salt).ok()).filter(|_| is_known)
    };
    let (data_key, salt) = unwrap().ok_or_else(|| Error::Damaged("the key in its manifest is damaged".to_owned()))?;
    convert_chunks(stored, plain, envelope.chunk_size_bytes + AES_256_GCM.tag_len(), |index, chunk| {
        let opened = chunk_nonce(&salt, index).and_then(|nonce| data_key.open_in_place(nonce, Aad::empty(), chunk));
        let length =
            opened.map_err(|_| Error::Damaged(format!("chunk {index} of its payload does not decrypt")))?.len();
        chunk.truncate(length);
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "0123456789abcdef0123456789abcdef";

    fn opened(key: &str, envelope: &ClientSide, stored: &[u8]) -> Result<Vec<u8>, String> {
        let mut plain = vec![];
        decrypt(MasterKey::parse(key).into_iter(), envelope, stored, &mut plain).map_err(|error| error.to_string())?;
        Ok(plain)
    }

    /// Python's `cryptography` made these bytes from the description of Kaniop's format, with chunks of 16 bytes.
    #[test]
    fn what_another_implementation_has_encrypted_opens() {
        let envelope = ClientSide {
            algorithm: ALGORITHM.to_owned(),
            wrapped_dek: "+kRF7NWM8BkJe3E/litSdzzd6UF72QPRdBrwpGNHxc1mtOj0WKva00J1kpeMb8hQdyW5lptQGW14TCCu".to_owned(),
            nonce_salt: "Pmp1Fg==".to_owned(),
            chunk_size_bytes: 16,
            kek_fingerprint: "3eb1bd439947eb76".to_owned(),
        };
        let stored = "FNcDj068pt0KgJf0FeSR7QjqxBX7MKGJt9DiKR7fbahZaS0ntlOKgsEigI2kKzJ4TKW1UGM4628uaySLwuRd3rf+Oer6iuV2QWgX3E5N+WBnEg==";
        let stored = BASE64_STANDARD.decode(stored).unwrap();
        for key in [KEY, &format!(" {}\r\n", BASE64_STANDARD.encode(KEY))] {
            assert_eq!(opened(key, &envelope, &stored).unwrap(), b"Three chunks, the last one shorter");
        }
        assert!(opened(&KEY.to_uppercase(), &envelope, &stored).unwrap_err().ends_with("starts with 3eb1bd439947eb76"));
        assert_eq!(opened(KEY, &envelope, &stored[32..]).unwrap_err(), "chunk 0 of its payload does not decrypt");
        assert_eq!(opened(KEY, &envelope, &stored[..70]).unwrap_err(), "chunk 2 of its payload does not decrypt");
    }

    #[test]
    fn each_chunk_grows_by_its_tag_and_opens_again() {
        for (size, tags) in [(1, 1), (CHUNK_SIZE, 1), (CHUNK_SIZE + 1, 2)] {
            let plain = vec![7; size];
            let mut stored = vec![];
            let envelope = encrypt(&MasterKey::parse(KEY).unwrap(), &plain[..], &mut stored).unwrap();
            assert_eq!(stored.len(), size + 16 * tags);
            assert!(opened(KEY, &envelope, &stored).unwrap() == plain, "{size}");
        }
    }
}
