//! Certificates and keys, and the text forms in which they are stored.

use std::{net::IpAddr, sync::Arc};

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use jiff::Timestamp;
use rustls::{
    crypto::{self, CryptoProvider},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};

use x509_parser::extensions::GeneralName;

use crate::Error;

/// A parsed X.509 certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    pub(crate) der: CertificateDer<'static>,
    /// The start of its validity.
    pub not_before: Timestamp,
    /// The end of its validity.
    pub not_after: Timestamp,
    /// The DNS names and addresses that it is for, in lower case.
    pub hosts: Vec<String>,
}

impl Certificate {
    pub(crate) fn from_der(der: CertificateDer<'static>) -> Result<Self, Error> {
        let Ok(([], parsed)) = x509_parser::parse_x509_certificate(&der) else {
            return Err(Error::ParseCertificate);
        };
        let time =
            |time: x509_parser::time::ASN1Time| Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX);
        let not_before = time(parsed.validity().not_before);
        let not_after = time(parsed.validity().not_after);
        let names = parsed.subject_alternative_name().ok().flatten();
        let hosts = names.iter().flat_map(|names| &names.value.general_names).filter_map(host).collect();
        Ok(Self { der, not_before, not_after, hosts })
    }

    /// Every certificate in a PEM text.
    pub fn all_from_pem(pem: &[u8]) -> Result<Vec<Self>, Error> {
        let parse = |der: Result<_, _>| Self::from_der(der.map_err(|error| Error::ReadPem("a certificate", error))?);
        CertificateDer::pem_slice_iter(pem).map(parse).collect()
    }

    /// Reads PEM, or base64url DER as Kanidm prints it: padded or not, with white space around.
    pub fn from_text(text: &[u8]) -> Result<Self, Error> {
        let text = text.trim_ascii();
        let unpadded = text.strip_suffix(b"==").or(text.strip_suffix(b"=")).unwrap_or(text);
        match BASE64_URL_SAFE_NO_PAD.decode(unpadded) {
            Ok(der) => Self::from_der(der.into()),
            Err(_) => Self::all_from_pem(text)?.into_iter().next().ok_or(Error::ParseCertificate),
        }
    }

    /// The form in which Kanidm takes a peer's certificate.
    pub fn to_base64url(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(&self.der)
    }

    /// The certificate as PEM.
    pub fn to_pem(&self) -> String {
        let base64 = BASE64_STANDARD.encode(&self.der);
        let lines: Vec<_> = base64.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
        format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
    }

    /// Whether `now` is within its validity.
    pub fn is_valid_at(&self, now: Timestamp) -> bool {
        self.not_before <= now && now < self.not_after
    }
}

fn host(name: &GeneralName<'_>) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.to_ascii_lowercase()),
        GeneralName::IPAddress(bytes) => {
            let v6 = || <[u8; 16]>::try_from(bytes).map(IpAddr::from);
            <[u8; 4]>::try_from(bytes).map(IpAddr::from).or_else(|_| v6()).ok().map(|address| address.to_string())
        }
        _ => None,
    }
}

/// A certificate chain with the key that belongs to it.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The first certificate of the chain.
    pub leaf: Certificate,
    pub(crate) certified: Arc<CertifiedKey>,
}

impl Identity {
    /// Reads a chain and its key, which may be the same text, and checks that they match.
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self, Error> {
        let chain = Certificate::all_from_pem(chain)?;
        let leaf = chain.first().cloned().ok_or(Error::ParseCertificate)?;
        let key = PrivateKeyDer::from_pem_slice(key).map_err(|error| Error::ReadPem("the private key", error))?;
        let chain = chain.into_iter().map(|certificate| certificate.der).collect();
        let certified = Arc::new(CertifiedKey::from_der(chain, key, &provider())?);
        Ok(Self { leaf, certified })
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but links statically without cmake")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(crypto::ring::default_provider())
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;
    use crate::{Authority, Purpose};

    const DAY: SignedDuration = SignedDuration::from_hours(24);

    fn authority() -> Authority {
        Authority::generate("test", Timestamp::now(), DAY).unwrap()
    }

    #[test]
    fn a_peer_certificate_is_read_in_every_form() {
        let certificate = authority().certificate;
        let padded = base64::prelude::BASE64_URL_SAFE.encode(&certificate.der);
        let pem = certificate.to_pem();
        for text in
            [certificate.to_base64url(), format!(" {padded}\r\n"), pem.replace('\n', "\r\n"), format!("  {pem}")]
        {
            assert_eq!(Certificate::from_text(text.as_bytes()).unwrap(), certificate, "{text}");
        }
    }

    #[test]
    fn other_text_is_not_a_certificate() {
        let whole = authority().certificate.to_base64url();
        for text in ["", "aGVsbG8", "not base64!", &whole[..whole.len() - 8], &format!("{whole}AAAA")] {
            assert!(matches!(Certificate::from_text(text.as_bytes()), Err(Error::ParseCertificate)), "{text}");
        }
    }

    #[test]
    fn a_certificate_tells_its_hosts() {
        let names = ["IDM.example.com", "10.0.0.1", "fd00::1"].map(str::to_owned);
        let pem = authority().issue(Purpose::Server, &names, Timestamp::now(), DAY).unwrap();
        assert_eq!(Certificate::from_text(pem.as_bytes()).unwrap().hosts, ["idm.example.com", "10.0.0.1", "fd00::1"]);
    }

    #[test]
    fn a_key_of_another_certificate_is_refused() {
        let issue = || authority().issue(Purpose::Server, &["a".to_owned()], Timestamp::now(), DAY).unwrap();
        let error = Identity::from_pem(issue().as_bytes(), issue().as_bytes()).unwrap_err();
        assert!(matches!(error, Error::Tls(rustls::Error::InconsistentKeys(_))), "{error}");
    }
}
