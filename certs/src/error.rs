//! The error of this crate.

/// What can go wrong with keys and certificates.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The text is not the PEM that was expected.
    #[error("cannot read {0} as PEM: {1}")]
    ReadPem(&'static str, rustls::pki_types::pem::Error),
    /// The bytes are not one X.509 certificate.
    #[error("not an X.509 certificate")]
    ParseCertificate,
    /// A key or a certificate could not be made.
    #[error("cannot issue a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    /// A validity period does not fit in a certificate.
    #[error("the validity period is out of range")]
    Validity,
    /// TLS cannot use the material, as when a key belongs to another certificate.
    #[error("unusable for TLS: {0}")]
    Tls(#[from] rustls::Error),
    /// There is no CA to verify against.
    #[error("no usable CA certificate: {0}")]
    Trust(#[from] rustls::server::VerifierBuilderError),
}
