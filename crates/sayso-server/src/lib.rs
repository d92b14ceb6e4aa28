//! `sayso serve`: the doors that are reached over HTTP.

mod access;
mod api;
mod models;
mod refused;
mod routes;
mod web;

use std::{convert::Infallible, sync::Arc, time::Duration};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use sayso_inspector::Inspector;
use sayso_mcp::Gateway;
use tokio::{
    net::TcpListener,
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::routes::Routes;

/// Past this many, a new connection waits to be accepted.
const MAX_CONNECTIONS: usize = 10_000;
/// How long a connection may take to send a request's head, and so how long it may sit idle.
const HEAD_TIMEOUT: Duration = Duration::from_secs(75);
const DRAIN: Duration = Duration::from_secs(10);

/// Serves until `stop` is cancelled, lets the calls under way finish, and shuts the gateway down.
/// `origins` are the web origins to accept beside the server's own.
pub async fn serve(
    listener: TcpListener,
    gateway: Arc<Gateway>,
    origins: Vec<String>,
    inspector: Option<Arc<Inspector>>,
    stop: CancellationToken,
) {
    let routes = Arc::new(Routes::new(gateway.clone(), origins, inspector));
    let (places, connections) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), TaskTracker::new());
    let accept = async {
        while let Ok(place) = places.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((stream, _)) => {
                    let _ = stream.set_nodelay(true);
                    let (routes, stop) = (routes.clone(), stop.child_token());
                    connections.spawn(async move {
                        connection(TokioIo::new(stream), &routes, stop).await;
                        drop(place);
                    });
                }
                // Such as running out of file descriptors, which passes as connections end.
                Err(error) => {
                    log::warn!("a connection could not be accepted: {error}");
                    sleep(Duration::from_millis(200)).await;
                }
            }
        }
    };
    stop.run_until_cancelled(accept).await;
    drop(listener);
    gateway.shut_down(sleep(DRAIN)).await;
    connections.close();
    let _ = timeout(Duration::from_secs(1), connections.wait()).await;
}

async fn connection(stream: TokioIo<tokio::net::TcpStream>, routes: &Routes, stop: CancellationToken) {
    let service = service_fn(|request| async { Ok::<_, Infallible>(routes.handle(request).await) });
    let mut builder = http1::Builder::new();
    let connection =
        builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).serve_connection(stream, service);
    let mut connection = std::pin::pin!(connection);
    if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
