//! Accepting connections, and closing those whose clients have stalled.

use std::{
    io::{self, IoSlice},
    pin::{Pin, pin},
    sync::Arc,
    task::{Context as Task, Poll},
    time::Duration,
};

use axum::{
    Router,
    http::{Request, Version},
    serve::Listener,
};
use futures::TryFutureExt;
use hyper::{
    body::{Body, Bytes, Frame, Incoming, SizeHint},
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto::Builder,
    service::TowerToHyperService,
};
use parking_lot::Mutex;
use praxa_service::Context;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    time::{Instant, sleep_until},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// Longer than load balancers keep an idle connection, so that none is closed under a request of theirs.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// What one connection is waiting for from its client, and since when.
struct Waits {
    requests: usize,
    is_http2: bool,
    idle_since: Instant,
    for_head: Option<Instant>,
    for_reader: Option<Instant>,
    /// Answers whose last piece is not sent yet. HTTP/2 holds those back itself, and then no write waits.
    unsent: usize,
    unsent_since: Instant,
}

/// Lives from a request's head to the end of its answer.
struct UnderWay {
    waits: Arc<Mutex<Waits>>,
    is_unsent: bool,
}

struct Answer {
    body: axum::body::Body,
    under_way: UnderWay,
}

struct Watched {
    socket: TcpStream,
    waits: Arc<Mutex<Waits>>,
}

/// Returns once shutdown has begun and every connection has closed.
pub async fn serve(context: &Context, mut listener: TcpListener, router: Router) {
    let (connections, stall_timeout) = (TaskTracker::new(), context.config.streaming.stall_timeout_seconds.0);
    // Otherwise axum would prepare every route again for each request.
    let router = router.with_state(());
    while let Some((socket, _)) = context.shutdown.run_until_cancelled(Listener::accept(&mut listener)).await {
        _ = socket.set_nodelay(true);
        connections.spawn(converse(socket, router.clone(), stall_timeout, context.shutdown.clone()));
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

async fn converse(socket: TcpStream, router: Router, stall_timeout: Duration, shutdown: CancellationToken) {
    let now = Instant::now();
    let waits = Arc::new(Mutex::new(Waits {
        requests: 0,
        is_http2: false,
        idle_since: now,
        for_head: Some(now),
        for_reader: None,
        unsent: 0,
        unsent_since: now,
    }));
    let (router, builder) = (TowerToHyperService::new(router), Builder::new(TokioExecutor::new()));
    let service = service_fn(|request: Request<Incoming>| {
        let under_way = UnderWay::begin(&waits, request.version());
        router.call(request).map_ok(|response| response.map(|body| Answer { body, under_way }))
    });
    let mut connection =
        pin!(builder.serve_connection(TokioIo::new(Watched { socket, waits: waits.clone() }), service));
    let serving = async {
        if shutdown.run_until_cancelled(&mut connection).await.is_none() {
            connection.as_mut().graceful_shutdown();
            _ = connection.await;
        }
    };
    tokio::select! {
        () = serving => {}
        () = until_overdue(&waits, stall_timeout) => {}
    }
}

async fn until_overdue(waits: &Mutex<Waits>, stall_timeout: Duration) {
    loop {
        let (now, deadline) = (Instant::now(), waits.lock().deadline(stall_timeout));
        if deadline.is_some_and(|deadline| deadline <= now) {
            return;
        }
        // No wait that begins from now on can run out sooner than this.
        let soonest = now + stall_timeout.min(IDLE_TIMEOUT);
        sleep_until(deadline.map_or(soonest, |deadline| deadline.min(soonest))).await;
    }
}

impl Waits {
    fn deadline(&self, stall_timeout: Duration) -> Option<Instant> {
        // Closing ends every answer, so one that is still being read keeps the connection.
        let for_window =
            (self.is_http2 && self.unsent > 0 && self.unsent == self.requests).then_some(self.unsent_since);
        let stalls =
            [self.for_head, self.for_reader, for_window].into_iter().flatten().map(|since| since + stall_timeout);
        stalls.chain((self.requests == 0).then_some(self.idle_since + IDLE_TIMEOUT)).min()
    }
}

impl UnderWay {
    fn begin(waits: &Arc<Mutex<Waits>>, version: Version) -> Self {
        let mut state = waits.lock();
        (state.requests, state.for_head, state.is_http2) = (state.requests + 1, None, version == Version::HTTP_2);
        Self { waits: waits.clone(), is_unsent: false }
    }

    fn set_unsent(&mut self, is_unsent: bool) {
        let mut waits = self.waits.lock();
        waits.unsent = waits.unsent + usize::from(is_unsent) - usize::from(self.is_unsent);
        (waits.unsent_since, self.is_unsent) = (Instant::now(), is_unsent);
    }
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        self.set_unsent(false);
        let mut waits = self.waits.lock();
        (waits.requests, waits.idle_since) = (waits.requests - 1, Instant::now());
    }
}

impl Body for Answer {
    type Data = Bytes;
    type Error = axum::Error;

    /// It is asked for the next piece only when the client has room for more.
    fn poll_frame(mut self: Pin<&mut Self>, task: &mut Task<'_>) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = Pin::new(&mut self.body).poll_frame(task);
        self.under_way.set_unsent(frame.is_ready());
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl AsyncRead for Watched {
    fn poll_read(mut self: Pin<&mut Self>, task: &mut Task<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.socket).poll_read(task, buffer);
        let mut waits = self.waits.lock();
        // HTTP/2 has frames that begin no request.
        if read.is_ready() && waits.requests == 0 && !waits.is_http2 {
            waits.for_head.get_or_insert_with(Instant::now);
        }
        read
    }
}

impl AsyncWrite for Watched {
    fn poll_write(self: Pin<&mut Self>, task: &mut Task<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(task, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        task: &mut Task<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.socket).poll_write_vectored(task, slices);
        let mut waits = self.waits.lock();
        waits.for_reader = written.is_pending().then(|| waits.for_reader.unwrap_or_else(Instant::now));
        written
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Task<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Task<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(task)
    }
}
