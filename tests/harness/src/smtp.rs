//! A mail relay behind TLS that takes any login, and keeps what it is told.

use std::{
    io::{BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Mutex, PoisonError},
    thread,
};

use anyhow::Result;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::TestCertificate;

/// Every line that the relay has received.
#[derive(Clone, Default)]
pub struct Mailbox(Arc<Mutex<String>>);

impl Mailbox {
    /// Serves until the process ends.
    pub fn serve(address: SocketAddr, certificate: &TestCertificate) -> Result<Self> {
        let config = certificate.server_config()?;
        let listener = TcpListener::bind(address)?;
        let mailbox = Self::default();
        let shared = mailbox.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let config = config.clone();
                let mailbox = shared.clone();
                thread::spawn(move || mailbox.converse(config, stream).ok());
            }
        });
        Ok(mailbox)
    }

    /// Commands and messages, as they came.
    pub fn transcript(&self) -> String {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn converse(&self, config: Arc<ServerConfig>, stream: TcpStream) -> Result<()> {
        let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(config)?, stream));
        let mut reply = Some("220 relay");
        let mut is_in_message = false;
        loop {
            if let Some(reply) = reply {
                write!(stream.get_mut(), "{reply}\r\n")?;
                stream.get_mut().flush()?;
            }
            let mut line = String::new();
            if stream.read_line(&mut line)? == 0 {
                return Ok(());
            }
            self.0.lock().unwrap_or_else(PoisonError::into_inner).push_str(&line);
            (reply, is_in_message) = match line.get(..4).unwrap_or_default() {
                _ if is_in_message && line != ".\r\n" => (None, true),
                "EHLO" => (Some("250-relay\r\n250 AUTH PLAIN"), false),
                "AUTH" => (Some("235 welcome"), false),
                "DATA" => (Some("354 go on"), true),
                "QUIT" => (Some("221 bye"), false),
                _ => (Some("250 ok"), false),
            };
        }
    }
}
