//! An accept loop that bounds what a slow or idle client can hold, and drains on shutdown.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use axum::{
    Router,
    http::{HeaderValue, Version, header::CONNECTION},
    middleware::map_response,
    response::Response,
};
use hyper::service::{Service, service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::{conn::auto, graceful::GracefulShutdown},
    service::TowerToHyperService,
};
use rustls::ServerConfig;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use crate::connections::Connections;

/// A process has one listener of each kind. Together they stay well inside the usual limit of 1,024 descriptors.
const MAX_HTTPS_CONNECTIONS: usize = 512;
const MAX_HTTP_CONNECTIONS: usize = 64;
const MAX_HEADER: usize = 32 << 10;
const MAX_STREAMS: u32 = 16;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a connection may go without a request. It is longer than the 90 s after which Go's clients close theirs,
/// because closing first could race with a request.
const IDLE_TIMEOUT: Duration = Duration::from_mins(2);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
/// Accepting fails when descriptors run out, which an immediate retry does not cure.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Listens on `address`, or on every address of both families if there is none.
pub async fn bind(address: Option<std::net::IpAddr>, port: u16) -> io::Result<TcpListener> {
    let listener = match address {
        Some(address) => TcpListener::bind((address, port)).await,
        None => match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await {
            Ok(listener) => Ok(listener),
            Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await,
        },
    };
    listener.map_err(|error| io::Error::new(error.kind(), format!("cannot listen on port {port}: {error}")))
}

/// Once `leaving` is cancelled, asks each client to reconnect after its reply. Just closing a kept-alive connection
/// later could race with its next request.
pub fn close_connections_when(app: Router, leaving: CancellationToken) -> Router {
    app.layer(map_response(move |version: Version, mut response: Response| {
        if leaving.is_cancelled() && version < Version::HTTP_2 {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        std::future::ready(response)
    }))
}

/// Serves plain HTTP until `stop`.
pub async fn serve_http(listener: TcpListener, app: Router, stop: CancellationToken) {
    serve(listener, MAX_HTTP_CONNECTIONS, app, stop, |stream| std::future::ready(Ok(stream))).await;
}

/// Serves HTTPS until `stop`. Each connection gets the configuration that `tls` then returns.
pub async fn serve_https(
    listener: TcpListener,
    tls: impl Fn() -> Option<Arc<ServerConfig>>,
    app: Router,
    stop: CancellationToken,
) {
    let handshake = |stream| {
        let config = tls().ok_or_else(|| io::Error::other("there is no certificate yet"));
        async move { TlsAcceptor::from(config?).accept(stream).await }
    };
    serve(listener, MAX_HTTPS_CONNECTIONS, app, stop, handshake).await;
}

async fn serve<S, F>(
    listener: TcpListener,
    limit: usize,
    app: Router,
    stop: CancellationToken,
    handshake: impl Fn(TcpStream) -> F,
) where
    F: Future<Output = io::Result<S>> + Send + 'static,
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().header_read_timeout(None).max_buf_size(MAX_HEADER);
    http.http2().max_concurrent_streams(MAX_STREAMS);
    let connections = Connections::new(limit);
    let mut count = 0;
    let shutdown = GracefulShutdown::new();

    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        let (stream, peer) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                warn!(%error, "cannot accept a connection");
                sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        // Replies are small, and waiting to fill a packet would only delay them.
        stream.set_nodelay(true).ok();
        let handshake = timeout(HANDSHAKE_TIMEOUT, handshake(stream));
        let http = http.clone();
        let app = TowerToHyperService::new(app.clone());
        let watcher = shutdown.watcher();
        count += 1;
        let slot = Arc::new(connections.admit(count));
        tokio::spawn(async move {
            let service = service_fn(|request| {
                let in_flight = slot.request();
                let answer = app.call(request);
                async move {
                    answer.await.inspect(|response| {
                        if response.status().is_success() {
                            in_flight.succeed();
                        }
                    })
                }
            });
            let served = async { watcher.watch(http.serve_connection(TokioIo::new(handshake.await??), service)).await };
            tokio::select! {
                served = served => if let Err(error) = served {
                    debug!(%peer, %error, "connection failed");
                },
                () = slot.expired(IDLE_TIMEOUT) => debug!(%peer, "closed an idle connection"),
            }
        });
    }

    drop(listener);
    if timeout(DRAIN_TIMEOUT, shutdown.shutdown()).await.is_err() {
        warn!("stopping with connections still open");
    }
}
