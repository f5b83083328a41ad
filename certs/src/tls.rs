//! rustls configurations: a swappable server certificate, mutual TLS, and pinned servers.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use jiff::Timestamp;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier},
    sign::{CertifiedKey, SingleCertAndKey},
};

use crate::{Certificate, Error, Identity, certificate::provider};

/// The certificate that a server presents. A new one applies to new connections.
#[derive(Debug, Default)]
pub struct Resolver(ArcSwapOption<CertifiedKey>);

impl Resolver {
    /// Presents `identity` from now on.
    pub fn set(&self, identity: &Identity) {
        self.0.store(Some(identity.certified.clone()));
    }
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.load_full()
    }
}

/// A server that anyone may call.
pub fn server(resolver: Arc<Resolver>) -> Result<ServerConfig, Error> {
    let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let mut config = builder.with_no_client_auth().with_cert_resolver(resolver);
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}

/// A server that only holders of a client certificate from `authorities` may call.
pub fn mutual_server(identity: &Identity, authorities: &[Certificate]) -> Result<ServerConfig, Error> {
    let clients = WebPkiClientVerifier::builder_with_provider(roots(authorities), provider()).build()?;
    let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let own = SingleCertAndKey::from(identity.certified.clone());
    Ok(builder.with_client_cert_verifier(clients).with_cert_resolver(Arc::new(own)))
}

/// The client of a [`mutual_server`].
pub fn mutual_client(identity: &Identity, authorities: &[Certificate]) -> Result<ClientConfig, Error> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let own = SingleCertAndKey::from(identity.certified.clone());
    Ok(builder.with_root_certificates(roots(authorities)).with_client_cert_resolver(Arc::new(own)))
}

/// Makes ours the provider of libraries that take none as an argument.
pub fn install_provider() {
    Arc::unwrap_or_clone(provider()).install_default().ok();
}

/// A client for the public web, which also trusts `authorities`. Our image has no CA files of its own.
pub fn public_client(authorities: &[Certificate]) -> Result<ClientConfig, Error> {
    let mut roots = Arc::unwrap_or_clone(roots(authorities));
    roots.add_parsable_certificates(webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().cloned());
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

/// A client that accepts exactly these server certificates, whatever their names and dates.
///
/// Kanidm's certificate names its public host and may be self-signed, and a server must stay
/// manageable after it has expired. Holding the key of the very certificate is proof enough.
pub fn pinned_client(accepted: &[Certificate]) -> Result<ClientConfig, Error> {
    let verifier = Pinned {
        accepted: accepted.iter().map(|certificate| certificate.der.clone()).collect(),
        algorithms: provider().signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
}

/// Checks that a client who trusts `authorities` and dials `host` would accept `identity`.
pub fn verify(identity: &Identity, host: &str, authorities: &[Certificate], now: Timestamp) -> Result<(), Error> {
    let verifier = WebPkiServerVerifier::builder_with_provider(roots(authorities), provider()).build()?;
    let host = ServerName::try_from(host).map_err(|_| rustls::Error::UnsupportedNameType)?;
    let now = UnixTime::since_unix_epoch(now.as_duration().unsigned_abs());
    let intermediates = identity.certified.cert.get(1..).unwrap_or_default();
    verifier.verify_server_cert(&identity.leaf.der, intermediates, &host, &[], now)?;
    Ok(())
}

fn roots(authorities: &[Certificate]) -> Arc<RootCertStore> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(authorities.iter().map(|certificate| certificate.der.clone()));
    Arc::new(store)
}

#[derive(Debug)]
struct Pinned {
    accepted: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.accepted.iter().any(|accepted| accepted == leaf) {
            Ok(ServerCertVerified::assertion())
        } else {
            Err(CertificateError::UnknownIssuer.into())
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, leaf, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, leaf, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
