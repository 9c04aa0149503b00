//! Spreading calls over a service's replicas, which share one address that balances only connections.

use std::{
    future::poll_fn,
    io,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use praxa_journal::troubles;
use tonic::{
    body::Body,
    codegen::{Service, http},
    transport::{Channel, Endpoint, Error},
};

use crate::tls;

const CONNECTIONS: usize = 8;
/// A new replica gets its share within this.
pub(crate) const CONNECTION_AGE: Duration = Duration::from_secs(30);

/// Takes its connections in turn, and replaces those that are old. Calls under way finish on theirs.
#[derive(Clone)]
pub struct Spread(Arc<Mutex<Connections>>);

struct Connections {
    endpoint: Endpoint,
    /// For TLS.
    authority_file: Option<String>,
    age: Duration,
    open: [Option<(Instant, Channel)>; CONNECTIONS],
    turn: usize,
}

impl Spread {
    pub(crate) fn new(endpoint: Endpoint, authority_file: Option<String>, age: Duration) -> Self {
        Self(Arc::new(Mutex::new(Connections { endpoint, authority_file, age, open: Default::default(), turn: 0 })))
    }
}

impl Service<http::Request<Body>> for Spread {
    type Response = http::Response<Body>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Self::Response, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let Connections { endpoint, authority_file, age, open, turn } = &mut *self.0.lock();
        *turn = (*turn + 1) % CONNECTIONS;
        open[*turn].take_if(|(since, _)| since.elapsed() >= *age);
        let connect = || {
            match authority_file.as_ref().map(|file| tls::trusting(endpoint.clone(), file)) {
                Some(Ok(renewed)) => *endpoint = renewed,
                Some(Err(error)) => troubles::report(format!("{error:#}.")),
                None => {}
            }
            (Instant::now(), endpoint.connect_lazy())
        };
        let mut channel = open[*turn].get_or_insert_with(connect).1.clone();
        Box::pin(async move {
            poll_fn(|context| channel.poll_ready(context)).await?;
            channel.call(request).await.inspect_err(report_bad_tls)
        })
    }
}

/// Unlike a peer that is away, it does not pass by itself.
fn report_bad_tls(error: &Error) {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
    let mut faults = causes.filter_map(|cause| cause.downcast_ref::<io::Error>());
    if let Some(fault) = faults.find(|fault| fault.kind() == io::ErrorKind::InvalidData) {
        // The details of an expired certificate hold the time of day.
        let fault = fault.to_string();
        let gist = fault.split(": verification time").next().unwrap_or_default();
        troubles::report(format!("TLS to another service fails: {gist}."));
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::HashSet, net::SocketAddr};

    use axum::{Router, extract::ConnectInfo};

    use super::*;

    #[tokio::test]
    async fn calls_take_several_connections_and_new_ones_when_those_are_old() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = Endpoint::from_shared(format!("http://{}", listener.local_addr().unwrap())).unwrap();
        let tell_port = async |ConnectInfo(from): ConnectInfo<SocketAddr>| [("port", from.port().to_string())];
        let routes = Router::new().fallback(tell_port).into_make_service_with_connect_info::<SocketAddr>();
        tokio::spawn(async { axum::serve(listener, routes).await });
        for (age, expected) in [(Duration::MAX, CONNECTIONS..CONNECTIONS + 1), (Duration::ZERO, 20..25)] {
            let (mut spread, mut ports) = (Spread::new(endpoint.clone(), None, age), HashSet::new());
            for _ in 0..24 {
                ports.insert(spread.call(http::Request::default()).await.unwrap().headers()["port"].clone());
            }
            assert!(expected.contains(&ports.len()), "{ports:?}");
        }
    }
}
