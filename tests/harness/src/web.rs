//! A small HTTPS server with fixed answers, as a host for logos.

use std::{
    io::{BufRead, BufReader, Write},
    net::{IpAddr, TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use anyhow::Result;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::TestCertificate;

/// An image that Kanidm takes.
pub const LOGO: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="1" height="1"></svg>"#;

/// Serves until the process ends, and returns the port.
///
/// `/to/URL` redirects there, and the other paths are named for what they do.
pub fn serve_logos(address: IpAddr, certificate: &TestCertificate) -> Result<u16> {
    let config = certificate.server_config()?;
    let listener = TcpListener::bind((address, 0))?;
    let port = listener.local_addr()?.port();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let config = config.clone();
            thread::spawn(move || answer(config, stream).ok());
        }
    });
    Ok(port)
}

fn answer(config: Arc<ServerConfig>, stream: TcpStream) -> Result<()> {
    let mut stream = StreamOwned::new(ServerConnection::new(config)?, stream);
    let head: Vec<_> =
        BufReader::new(&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
    let (status, body) = match path {
        "/logo.svg" => ("200 OK\r\nETag: \"1\"".to_owned(), LOGO.to_owned()),
        "/other.svg" => ("200 OK".to_owned(), LOGO.replace('1', "2")),
        "/page" => ("200 OK".to_owned(), format!("<html>{LOGO}</html>")),
        "/huge" => ("200 OK".to_owned(), LOGO.repeat(10_000)),
        "/silent" => return Ok(std::io::copy(&mut stream, &mut std::io::sink()).map(drop)?),
        _ => match path.strip_prefix("/to") {
            Some(target) => (format!("302 Found\r\nLocation: {}", target.replace("/http:", "http:")), String::new()),
            None => ("404 Not Found".to_owned(), "a private remark".to_owned()),
        },
    };
    write!(stream, "HTTP/1.1 {status}\r\nConnection: close\r\n\r\n{body}")?;
    stream.conn.send_close_notify();
    Ok(stream.flush()?)
}
