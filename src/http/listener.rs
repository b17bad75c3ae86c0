//! Accepting connections, and ending without cutting a request short.

use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;

use super::{Server, dispatch};
use crate::limits;

const DRAINING_TIME: Duration = Duration::from_secs(25);
const SWEEP_INTERVAL: Duration = Duration::from_hours(1);

/// Serves until `stop`, and then until the requests under way are answered.
///
/// axum's own loop has no time limit for a client that never finishes its headers.
pub(crate) async fn serve(
    server: Arc<Server>,
    mut listener: TcpListener,
    stop: impl Future<Output = ()>,
) {
    let (router, connections) =
        (TowerToHyperService::new(dispatch::router(&server)), GracefulShutdown::new());
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(limits::HEADER_TIME);
    let accepting = async {
        loop {
            let (stream, peer) = axum::serve::Listener::accept(&mut listener).await;
            stream.set_nodelay(true).ok();
            let router = router.clone();
            let service = service_fn(move |mut request: hyper::Request<_>| {
                request.extensions_mut().insert(peer.ip().to_canonical());
                router.call(request)
            });
            tokio::spawn(connections.watch(http.serve_connection(TokioIo::new(stream), service)));
        }
    };
    let sweeping = async {
        loop {
            if let Err(error) = server.accounts.sweep().await {
                tracing::warn!(code = %error.code, "Expired tokens were not removed");
            }
            tokio::time::sleep(SWEEP_INTERVAL).await;
        }
    };
    tokio::select! {
        () = stop => {}
        () = accepting => {}
        () = sweeping => {}
    }
    drop(listener);
    tracing::info!("Stopping, once the requests under way are answered");
    tokio::time::timeout(DRAINING_TIME, connections.shutdown()).await.ok();
}
