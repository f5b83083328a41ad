//! Encrypting and decrypting a file, in the mode that the spec or the manifest names. S3's own modes need nothing here.

mod age;
mod envelope;

use std::io::{self, Read, Write};

use kaniward_api::repository::{EncryptionMode, MASTER_KEY, RepositorySpec};
use secrecy::ExposeSecret;

use crate::{Error, Inputs, manifest::Encryption};
use envelope::MasterKey;

/// The name of the age mode in a manifest, and the ending of its files.
pub const AGE: &str = "age";

/// Copies a file, encrypted as the repository asks. Returns what its manifest must say.
pub fn encrypt(
    spec: &RepositorySpec,
    inputs: &Inputs,
    mut plain: impl Read,
    mut stored: impl Write,
) -> Result<Option<Encryption>, Error> {
    let Some(settings) = &spec.encryption else {
        io::copy(&mut plain, &mut stored)?;
        return Ok(None);
    };
    let mut client_side = None;
    match settings.mode {
        EncryptionMode::ClientSide => {
            let secret = spec.key_secret().unwrap_or_default();
            let wrong = || Error::Settings(format!("{MASTER_KEY} in Secret {secret} is not 32 bytes, or their base64"));
            let key = MasterKey::parse(inputs.required(secret, MASTER_KEY)?).ok_or_else(wrong)?;
            client_side = Some(envelope::encrypt(&key, plain, stored)?);
        }
        EncryptionMode::Age => age::encrypt(settings.recipients.as_deref().unwrap_or_default(), plain, stored)?,
        EncryptionMode::ProviderManaged | EncryptionMode::ProviderKms => drop(io::copy(&mut plain, &mut stored)?),
    }
    let at_rest = serde_json::json!(settings.mode).as_str().unwrap_or_default().to_owned();
    Ok(Some(Encryption { transport: "tls".to_owned(), at_rest, key_id: settings.key_id.clone(), client_side }))
}

/// Every value that may be a key.
pub fn keys<'a>(spec: &'a RepositorySpec, inputs: &'a Inputs) -> impl Iterator<Item = &'a str> {
    let secrets = spec.key_secret().into_iter().chain(spec.decryption_secrets());
    let values = secrets.filter_map(|name| inputs.secrets.get(name)).flat_map(|values| values.values());
    values.chain(&inputs.keys).map(ExposeSecret::expose_secret)
}

/// Copies a file, decrypted with whichever of the repository's keys fits. The caller must check the result's digest.
pub fn decrypt(
    spec: &RepositorySpec,
    inputs: &Inputs,
    encryption: Option<&Encryption>,
    mut stored: impl Read,
    mut plain: impl Write,
) -> Result<(), Error> {
    let keys = keys(spec, inputs);
    match encryption {
        Some(Encryption { client_side: Some(envelope), .. }) => {
            envelope::decrypt(keys.filter_map(MasterKey::parse), envelope, stored, plain)
        }
        Some(Encryption { at_rest, .. }) if at_rest == AGE => age::decrypt(keys, stored, plain),
        _ => Ok(io::copy(&mut stored, &mut plain).map(drop)?),
    }
}
