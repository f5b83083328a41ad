//! Reading the values of a Secret.

use k8s_openapi::api::core::v1::Secret;
use kaniward_api::finding::quote;
use secrecy::SecretString;

pub fn bytes<'a>(secret: Option<&'a Secret>, key: &str) -> Option<&'a [u8]> {
    Some(&secret?.data.as_ref()?.get(key)?.0)
}

/// A value that may be shown, such as a certificate or a name.
pub fn text(secret: Option<&Secret>, key: &str) -> Option<String> {
    bytes(secret, key).map(|value| String::from_utf8_lossy(value).into_owned())
}

/// A password or a token, in the type that cannot be printed.
pub fn credential(secret: Option<&Secret>, key: &str) -> Option<SecretString> {
    text(secret, key).map(SecretString::from)
}

/// A credential that a user has supplied. One that came from a file ends in a line break, which no login has.
pub fn supplied(secret: Option<&Secret>, key: &str) -> Option<SecretString> {
    text(secret, key).map(|text| text.trim_end_matches(['\r', '\n']).into())
}

/// What status says while a user's Secret lacks a key.
pub fn missing(name: &str, key: &str) -> String {
    format!("Waiting for Secret {} to have the key {}", quote(name), quote(key))
}
