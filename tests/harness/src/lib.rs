//! Real control planes for the tests and the demo. Nothing that is started here outlives its starter.

mod balancer;
mod control_plane;
mod cutter;
mod direct;
mod installation;
mod kubectl;
mod process;
mod proxy;
mod smtp;
mod store;
pub mod tools;
mod web;

use std::{
    net::{Ipv4Addr, TcpListener},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU16, Ordering},
    },
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
pub use control_plane::ControlPlane;
pub use cutter::{Cut, Cutter};
pub use direct::Response;
pub use installation::{Installation, LEASE, NAMESPACE, Replica, expire_lease, helm, render_chart, render_hooks};
use jiff::{SignedDuration, Timestamp};
use kaniward_certs::{Authority, Identity, Purpose, tls};
pub use kubectl::{Kubectl, Reply};
pub use process::{Process, Scratch, http_get};
pub use proxy::{Fault, Proxy, REFUSAL};
pub use smtp::Mailbox;
pub use store::{Garage, Minio};
pub use web::{LOGO, serve_logos};

/// Generous, since it only decides how long a failing test takes.
const PATIENCE: Duration = Duration::from_mins(3);

/// A path in the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// Tries until `attempt` succeeds, and otherwise fails with its last error.
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(_) if start.elapsed() < PATIENCE => {
                sleep((start.elapsed() / 10).clamp(Duration::from_millis(50), Duration::from_millis(500)));
            }
            outcome => return outcome.with_context(|| format!("waiting for {what}")),
        }
    }
}

/// Tries until `test` says yes.
pub fn until(what: &str, mut test: impl FnMut() -> Result<bool>) -> Result<()> {
    eventually(what, || test()?.then_some(()).context("it is not so yet"))
}

/// A loopback port that is free, and that no other call has returned.
///
/// It is below the range that the kernel gives to outgoing connections, which could take it first.
pub fn free_port() -> Result<u16> {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let start = u16::try_from(std::process::id() % 100)? * 200;
    let candidates = (0..20_000).map(|_| 10_000 + (start + NEXT.fetch_add(1, Ordering::Relaxed) % 20_000) % 20_000);
    candidates
        .into_iter()
        .find(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok())
        .context("no port is free")
}

/// A server certificate from a new CA, all as PEM.
#[derive(Clone)]
pub struct TestCertificate {
    /// The CA's certificate.
    pub authority: String,
    /// The server's certificate.
    pub certificate: String,
    /// The server's key.
    pub key: String,
}

impl TestCertificate {
    /// What a TLS server needs in order to present it.
    fn server_config(&self) -> Result<Arc<rustls::ServerConfig>> {
        let resolver = Arc::new(tls::Resolver::default());
        resolver.set(&Identity::from_pem(self.certificate.as_bytes(), self.key.as_bytes())?);
        let mut config = tls::server(resolver)?;
        config.alpn_protocols.clear();
        Ok(Arc::new(config))
    }

    /// A certificate for `host`, valid for a month.
    pub fn new(host: &str) -> Result<Self> {
        let now = Timestamp::now();
        let lifetime = SignedDuration::from_hours(30 * 24);
        let authority = Authority::generate("test", now, lifetime)?;
        let mut certificate = authority.issue(Purpose::Server, &[host.to_owned()], now, lifetime)?;
        let key = certificate.split_off(certificate.rfind("-----BEGIN").context("the leaf has no key")?);
        Ok(Self { authority: authority.certificate.to_pem(), certificate, key })
    }
}
