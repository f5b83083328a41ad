//! A proxy for plain HTTP on loopback that goes dead at one request, as if its client's machine had.

use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use anyhow::Result;

const REQUEST_LINE_END: &[u8] = b" HTTP/1.1\r\n";

/// Where in a request the cut falls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// The server gets only a part of it.
    Request,
    /// The server carries it out, and its answer is lost.
    Response,
}

/// The proxy.
#[derive(Clone)]
pub struct Cutter {
    /// Where it listens.
    pub port: u16,
    target: u16,
    request: usize,
    cut: Cut,
    seen: Arc<AtomicUsize>,
    has_cut: Arc<AtomicBool>,
}

impl Cutter {
    /// Passes requests on to the port `target` up to the one with this number, counted from 0.
    pub fn start(target: u16, request: usize, cut: Cut) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let cutter = Self {
            port: listener.local_addr()?.port(),
            target,
            request,
            cut,
            seen: Arc::default(),
            has_cut: Arc::default(),
        };
        let shared = cutter.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let cutter = shared.clone();
                thread::spawn(move || cutter.forward(&client));
            }
        });
        Ok(cutter)
    }

    /// Whether that request has come.
    pub fn has_cut(&self) -> bool {
        self.has_cut.load(SeqCst)
    }

    fn forward(&self, client: &TcpStream) -> io::Result<()> {
        let server = TcpStream::connect((Ipv4Addr::LOCALHOST, self.target))?;
        let is_doomed = AtomicBool::new(false);
        let cut_request = |bytes: &[u8]| {
            let is_new = bytes.windows(REQUEST_LINE_END.len()).any(|window| window == REQUEST_LINE_END);
            is_doomed.fetch_or(is_new && self.seen.fetch_add(1, SeqCst) == self.request, SeqCst);
            (is_doomed.load(SeqCst) && self.cut == Cut::Request).then(|| bytes.len() - 1)
        };
        thread::scope(|scope| {
            scope.spawn(|| self.pump(client, &server, cut_request));
            self.pump(&server, client, |_| is_doomed.load(SeqCst).then_some(0));
        });
        Ok(())
    }

    /// `cut_after` gives how many of some bytes still pass, if the cut falls within them.
    fn pump(&self, mut from: &TcpStream, mut to: &TcpStream, cut_after: impl Fn(&[u8]) -> Option<usize>) {
        let mut buffer = vec![0; 1 << 16];
        while let Some(length) = from.read(&mut buffer).ok().filter(|length| *length > 0 && !self.has_cut()) {
            let cut = cut_after(&buffer[..length.min(4096)]);
            self.has_cut.fetch_or(cut.is_some(), SeqCst);
            if to.write_all(&buffer[..cut.unwrap_or(length)]).is_err() || cut.is_some() {
                break;
            }
        }
        from.shutdown(Shutdown::Both).ok();
        to.shutdown(Shutdown::Both).ok();
    }
}
