//! A private certificate authority.

use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use time::OffsetDateTime;

use crate::{Certificate, Error, Identity};

/// Validity starts this much early, for machines whose clocks are behind.
pub(crate) const BACKDATE: SignedDuration = SignedDuration::from_mins(5);

/// Which side of a connection a leaf is for.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    /// It accepts connections.
    Server,
    /// It makes them.
    Client,
}

/// A self-signed CA with its key.
#[derive(Clone, PartialEq, Eq)]
pub struct Authority {
    /// What verifiers trust.
    pub certificate: Certificate,
    key_pem: String,
}

impl Authority {
    /// Makes a new CA.
    pub fn generate(name: &str, now: Timestamp, lifetime: SignedDuration) -> Result<Self, Error> {
        let mut params = params(&format!("{name} {}", now.as_millisecond()), &[], now, later(now, lifetime)?)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let key = KeyPair::generate()?;
        let certificate = Certificate::from_der(params.self_signed(&key)?.into())?;
        Ok(Self { certificate, key_pem: key.serialize_pem() })
    }

    /// Reads what [`Self::to_pem`] wrote.
    pub fn from_pem(pem: &str) -> Result<Self, Error> {
        let certificate = Identity::from_pem(pem.as_bytes(), pem.as_bytes())?.leaf;
        let key_pem = pem.replace(&certificate.to_pem(), "");
        KeyPair::from_pem(&key_pem)?;
        Ok(Self { certificate, key_pem })
    }

    /// The certificate, then the key.
    pub fn to_pem(&self) -> String {
        self.certificate.to_pem() + &self.key_pem
    }

    /// Issues a leaf that expires no later than the CA. Returns its certificate and key as PEM.
    pub fn issue(
        &self,
        purpose: Purpose,
        names: &[String],
        now: Timestamp,
        lifetime: SignedDuration,
    ) -> Result<String, Error> {
        let until = later(now, lifetime)?.min(self.certificate.not_after);
        let mut params = params("kaniward", names, now, until)?;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![match purpose {
            Purpose::Server => ExtendedKeyUsagePurpose::ServerAuth,
            Purpose::Client => ExtendedKeyUsagePurpose::ClientAuth,
        }];
        let issuer = Issuer::from_ca_cert_der(&self.certificate.der, KeyPair::from_pem(&self.key_pem)?)?;
        let key = KeyPair::generate()?;
        Ok(params.signed_by(&key, &issuer)?.pem() + &key.serialize_pem())
    }
}

impl Certificate {
    /// When one of our own certificates was made.
    pub(crate) fn issued_at(&self) -> Timestamp {
        later(self.not_before, BACKDATE).unwrap_or(self.not_after)
    }

    /// Whether one of our own certificates has used two thirds of its life, or is not valid at all.
    pub fn is_due(&self, now: Timestamp) -> bool {
        let lifetime = self.not_after.duration_since(self.issued_at());
        !self.is_valid_at(now) || self.not_after.duration_since(now) <= lifetime / 3
    }
}

fn later(time: Timestamp, by: SignedDuration) -> Result<Timestamp, Error> {
    time.checked_add(by).map_err(|_| Error::Validity)
}

fn params(common_name: &str, names: &[String], now: Timestamp, until: Timestamp) -> Result<CertificateParams, Error> {
    let convert = |time: Timestamp| OffsetDateTime::from_unix_timestamp(time.as_second()).map_err(|_| Error::Validity);
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = convert(later(now, -BACKDATE)?)?;
    params.not_after = convert(until)?;
    Ok(params)
}
