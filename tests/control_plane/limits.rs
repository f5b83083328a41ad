//! Clients of the webhook's port that are slow, idle, half-open or too large.

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, TcpStream},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use kaniward_certs::{Certificate, tls};
use kaniward_harness::{Installation, Replica, until};
use rustls::{ClientConnection, StreamOwned};

use crate::support::*;

struct Client {
    port: u16,
    config: Arc<rustls::ClientConfig>,
}

impl Client {
    fn new(installation: &Installation, replica: &Replica) -> Self {
        let bundle = installation
            .kubectl()
            .run("get validatingwebhookconfiguration/kaniward -o jsonpath={.webhooks[0].clientConfig.caBundle}");
        let mut config =
            tls::public_client(&Certificate::all_from_pem(&BASE64_STANDARD.decode(bundle.unwrap()).unwrap()).unwrap())
                .unwrap();
        config.alpn_protocols.clear();
        Self { port: replica.webhook_port, config: Arc::new(config) }
    }

    fn dial(&self) -> TcpStream {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).unwrap();
        stream.set_read_timeout(Some(std::time::Duration::from_mins(3))).unwrap();
        stream
    }

    /// Announces a body of `length` bytes, and sends `body`, or as much as the server takes.
    fn post(&self, length: usize, body: &[u8]) -> impl Read + use<> {
        let session = ClientConnection::new(self.config.clone(), "kaniward.kaniward.svc".try_into().unwrap()).unwrap();
        let mut stream = StreamOwned::new(session, self.dial());
        let head = format!(
            "POST /validate HTTP/1.1\r\nhost: a\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n"
        );
        stream.write_all(head.as_bytes()).unwrap();
        stream.write_all(body).and_then(|()| stream.flush()).ok();
        stream
    }
}

/// Nothing if the connection was just closed.
fn status(mut stream: impl Read) -> String {
    let mut line = [0; 12];
    stream.read_exact(&mut line).map(|()| String::from_utf8_lossy(&line[9..]).into_owned()).unwrap_or_default()
}

#[test]
fn bad_connections_are_bounded_and_starve_no_good_one() {
    let installation = Installation::new(PROGRAM, &[]).unwrap();
    let replica = installation.start(&[]).unwrap();
    let client = Client::new(&installation, &replica);
    let review = include_bytes!("../reviews/update.json");
    let assert_served = || assert_eq!(status(client.post(review.len(), review)), "200");

    // More than the server keeps. Those that it has not pushed out, it gives up on.
    let half_open: Vec<_> = (0..600).map(|_| client.dial()).collect();
    assert_served();
    half_open[0].set_nonblocking(true).unwrap();
    assert!(matches!((&half_open[0]).read(&mut [0]), Ok(0)), "the oldest has made way");
    assert_eq!((&half_open[599]).read(&mut [0]).unwrap(), 0);
    drop(half_open);

    let before = replica.process.resident_kib().unwrap();
    let filler = vec![b' '; 7 << 20];
    let stalled: Vec<_> = (0..30).map(|_| client.post(8 << 20, &filler)).collect();
    assert_served();
    let grown = replica.process.resident_kib().unwrap().saturating_sub(before) >> 10;
    assert!(grown < 105, "210 MiB were offered, and {grown} are held");
    let ends: Vec<_> = stalled.into_iter().map(status).collect();
    assert!(ends[0] == "408" && ends.iter().all(|end| ["408", "503", ""].contains(&end.as_str())), "{ends:?}");

    let large = [&review[..], &filler].concat();
    until("the pool to be free", || Ok(status(client.post(large.len(), &large)) == "200")).unwrap();
}
