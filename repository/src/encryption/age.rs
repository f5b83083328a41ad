//! The age mode. The object is an ordinary age file, which the `age` command opens.

use std::io::{self, ErrorKind, Read, Write};

use age::{DecryptError, Decryptor, Encryptor, IdentityFile, Recipient};

use crate::Error;

#[expect(deprecated, reason = "it is the kind of key that age-keygen makes unless it is told otherwise")]
fn recipient(text: &str) -> Option<Box<dyn Recipient>> {
    match text.parse::<age::pq::Recipient>() {
        Ok(recipient) => Some(Box::new(recipient)),
        Err(_) => Some(Box::new(text.parse::<age::x25519::Recipient>().ok()?)),
    }
}

pub fn encrypt(recipients: &[String], mut plain: impl Read, stored: impl Write) -> Result<(), Error> {
    let parse = |(index, text): (usize, &String)| {
        let wrong = || Error::Settings(format!("encryption.recipients[{index}] is not a whole public key of age"));
        recipient(text.trim()).ok_or_else(wrong)
    };
    let recipients = recipients.iter().enumerate().map(parse).collect::<Result<Vec<_>, _>>()?;
    let encryptor = Encryptor::with_recipients(recipients.iter().map(AsRef::as_ref))
        .map_err(|error| Error::Settings(format!("encryption.recipients cannot be used together: {error}")))?;
    let mut output = encryptor.wrap_output(stored)?;
    io::copy(&mut plain, &mut output)?;
    Ok(output.finish().map(drop)?)
}

/// Each of `keys` may be a file as `age-keygen` writes it. Those that are not are passed over.
pub fn decrypt<'a>(keys: impl Iterator<Item = &'a str>, stored: impl Read, mut plain: impl Write) -> Result<(), Error> {
    let lines = keys.flat_map(str::lines).map(|line| line.trim_start_matches('\u{feff}').trim());
    let identities: Vec<_> = lines
        .filter_map(|line| IdentityFile::from_buffer(line.as_bytes()).ok()?.into_identities().ok())
        .flatten()
        .collect();
    let damaged = |cause: &dyn std::fmt::Display| Error::Damaged(format!("its payload does not decrypt: {cause}"));
    let opened = Decryptor::new(stored).and_then(|file| file.decrypt(identities.iter().map(|each| &**each as _)));
    let mut input = opened.map_err(|error| match error {
        DecryptError::NoMatchingKeys => {
            Error::NoKey("no age identity opens it. Add the one that does to encryption.decryptionKeyRefs".to_owned())
        }
        other => damaged(&other),
    })?;
    match io::copy(&mut input, &mut plain) {
        Err(error) if [ErrorKind::InvalidData, ErrorKind::UnexpectedEof].contains(&error.kind()) => {
            Err(damaged(&error))
        }
        copied => Ok(copied.map(drop)?),
    }
}
