//! A webhook receiver whose answer the test sets.

use std::{collections::HashSet, sync::Arc, time::Instant};

use axum::{
    Router,
    http::{HeaderMap, StatusCode},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

/// As a status: takes the request and does not answer, until the status is changed.
pub const HANG: u16 = 0;

#[derive(Clone)]
pub struct Received {
    pub id: String,
    pub headers: Value,
    pub body: String,
    pub at: Instant,
}

pub struct Receiver {
    pub url: String,
    status: watch::Sender<u16>,
    received: Arc<Mutex<Vec<Received>>>,
}

impl Receiver {
    /// Its answers have a long body, and a 429 asks for 3 s.
    pub async fn start(status: u16) -> Self {
        let (status, received) = (watch::Sender::new(status), Arc::<Mutex<Vec<Received>>>::default());
        let (mut current, log) = (status.subscribe(), received.clone());
        let answer = move |headers: HeaderMap, body: String| async move {
            let id = headers["webhook-id"].to_str().unwrap().to_owned();
            let headers = headers.iter().map(|(name, value)| (name.as_str(), json!(value.to_str().unwrap()))).collect();
            log.lock().push(Received { id, headers, body, at: Instant::now() });
            let status = current.wait_for(|status| *status != HANG).await.map_or(500, |status| *status);
            (
                StatusCode::from_u16(status).unwrap(),
                [("retry-after", if status == 429 { "3" } else { "" })],
                "a\0".repeat(5000),
            )
        };
        Self { url: crate::serve(Router::new().fallback(answer)).await, status, received }
    }

    pub fn answer(&self, status: u16) {
        self.status.send_replace(status);
    }

    pub fn received(&self) -> Vec<Received> {
        self.received.lock().clone()
    }

    /// Drops the requests whose body has this text.
    pub fn forget(&self, text: &str) {
        self.received.lock().retain(|request| !request.body.contains(text));
    }

    pub fn distinct(&self) -> usize {
        self.received.lock().iter().map(|request| &request.id).collect::<HashSet<_>>().len()
    }

    pub async fn until_requests(&self, count: usize) -> Vec<Received> {
        crate::eventually("requests", async || (self.received.lock().len() >= count).then_some(())).await;
        self.received()
    }
}
