//! OAuth as the MCP specification has it. Every URL but the server's own passes the egress guard.
//!
//! Errors are written to follow a server's name, and hold no token.

mod discovery;
mod grant;

use std::time::Duration;

pub(crate) use discovery::challenge_member;
pub use grant::{Begun, Grant, GrantFault};
use praxa_egress::Guard;
use praxa_json::text::{clip, root_cause};
use reqwest::{Method, RequestBuilder, StatusCode, header::ACCEPT};
use serde_json::Value;

/// Of one request.
pub const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 256 << 10;

fn guarded(egress: &Guard, method: Method, url: &str) -> Result<RequestBuilder, String> {
    let (url, client) =
        egress.client_for(url).map_err(|refused| format!("{} is refused: {refused}", clip(url, 200)))?;
    Ok(client.request(method, url).timeout(TIMEOUT).header(ACCEPT, "application/json"))
}

/// An answer that is not JSON reads as null.
async fn exchange(request: RequestBuilder) -> Result<(StatusCode, Value), String> {
    let unanswered = |error: reqwest::Error| {
        let host = error.url().and_then(|url| url.host_str()).unwrap_or("its authorization server").to_owned();
        format!("{host} did not answer ({})", root_cause(&error.without_url()))
    };
    let (mut response, mut body) = (request.send().await.map_err(unanswered)?, Vec::new());
    while let Some(chunk) = response.chunk().await.map_err(unanswered)? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_ANSWER_BYTES {
            return Err("an answer about its authorization is larger than 256 KiB".to_owned());
        }
    }
    Ok((response.status(), serde_json::from_slice(&body).unwrap_or_default()))
}
