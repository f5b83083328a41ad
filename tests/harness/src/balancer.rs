//! What a Service does for the webhook: it sends each connection to the next Ready replica.

use std::{
    io,
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex, PoisonError},
    thread,
};

use anyhow::Result;

use crate::http_get;

/// The webhook port and the probe port of each replica that was ever started.
type Backends = Arc<Mutex<Vec<(u16, u16)>>>;

pub struct Balancer {
    pub port: u16,
    backends: Backends,
}

impl Balancer {
    pub fn start() -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let port = listener.local_addr()?.port();
        let backends = Backends::default();
        let shared = backends.clone();
        thread::spawn(move || {
            for (turn, client) in listener.incoming().flatten().enumerate() {
                let backends = shared.lock().unwrap_or_else(PoisonError::into_inner).clone();
                thread::spawn(move || forward(&client, &backends, turn));
            }
        });
        Ok(Self { port, backends })
    }

    pub fn add(&self, webhook_port: u16, probe_port: u16) {
        self.backends.lock().unwrap_or_else(PoisonError::into_inner).push((webhook_port, probe_port));
    }
}

fn forward(client: &TcpStream, backends: &[(u16, u16)], turn: usize) -> io::Result<()> {
    let ready: Vec<_> = backends.iter().filter(|(_, probe)| http_get(*probe, "/readyz").is_ok()).collect();
    let Some((port, _)) = ready.get(turn % ready.len().max(1)) else {
        return Ok(());
    };
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, *port))?;
    let pump = |mut from: &TcpStream, mut to: &TcpStream| {
        to.set_nodelay(true).ok();
        io::copy(&mut from, &mut to).ok();
        to.shutdown(Shutdown::Write).ok();
    };
    thread::scope(|scope| {
        scope.spawn(|| pump(client, &server));
        pump(&server, client);
    });
    Ok(())
}
