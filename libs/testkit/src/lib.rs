//! For tests only: private real servers, stand-ins for models and tools, and a client that checks what it is given.

mod api;
mod backing;
pub mod formats;
pub mod issuer;
pub mod model;
pub mod peers;
pub mod proxy;
pub mod receiver;
pub mod runs;
pub mod tools;

use std::time::Duration;

pub use api::{Api, EventStream, Reply, capture, of_type, text_of, types_of};
pub use backing::{Backing, TENANT};
use tokio::{
    net::TcpListener,
    time::{Instant, sleep},
};

/// Long enough for a takeover on a busy machine. It only decides how soon a failing test gives up.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until there is a value.
pub async fn eventually<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = look().await {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        sleep(Duration::from_millis(25)).await;
    }
}

/// Serves on a free loopback port until the test ends, and returns the origin.
pub async fn serve(router: axum::Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    let router = router.layer(axum::extract::DefaultBodyLimit::disable());
    let listener = axum::serve::ListenerExt::tap_io(listener, |stream| _ = stream.set_nodelay(true));
    tokio::spawn(async { axum::serve(listener, router).await });
    origin
}

/// The host and port of a URL on loopback.
pub fn address_in(url: &str) -> &str {
    url.split(['@', '/']).find(|part| part.starts_with("127.0.0.1:")).unwrap()
}

/// The path of a program that `scripts/test` installs.
pub fn installed(program: &str) -> String {
    let folder =
        std::env::var("PRAXA_TEST_TOOLS").expect("run the tests with scripts/test, which installs what they need");
    format!("{folder}/{program}")
}
