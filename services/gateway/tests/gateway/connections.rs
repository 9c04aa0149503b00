//! Clients that are slow, or that send much.

use std::time::Duration;

use praxa_testkit::{Api, PATIENCE, address_in};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use crate::{MODEL, Rig};

pub async fn send(api: &Api, text: &str) -> TcpStream {
    let mut socket = TcpStream::connect(address_in(&api.url)).await.unwrap();
    socket.write_all(text.as_bytes()).await.unwrap();
    socket
}

pub fn head(api: &Api, request: &str, length: usize) -> String {
    format!("{request} HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {}\r\ncontent-length: {length}\r\n\r\n", api.token)
}

/// Reads one answer that states its length, and returns its head.
async fn answer(socket: &mut TcpStream) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(timeout(PATIENCE, socket.read_u8()).await.unwrap().unwrap().into());
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    socket.read_exact(&mut vec![0; length.parse().unwrap()]).await.unwrap();
    head
}

/// All that comes until the gateway closes the connection.
pub async fn until_closed(mut socket: TcpStream) -> String {
    let mut bytes = Vec::new();
    _ = timeout(PATIENCE, socket.read_to_end(&mut bytes)).await.expect("it is still connected");
    String::from_utf8_lossy(&bytes).into_owned()
}

#[tokio::test]
async fn a_head_that_never_ends_is_cut_off_and_an_idle_connection_is_not() {
    let Rig { api, backing: _backing, .. } = Rig::start("[streaming]\nstall_timeout_seconds = 1").await;
    let whole = head(&api, "GET /healthz", 0);
    let mut idle = send(&api, &whole).await;
    answer(&mut idle).await;
    for start in ["", "GET /healthz HTTP/1.1\r\nhost:", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"] {
        until_closed(send(&api, start).await).await;
    }

    idle.write_all(whole.as_bytes()).await.unwrap();
    assert!(answer(&mut idle).await.starts_with("HTTP/1.1 200"));
    let dripping = async {
        idle.write_all(b"GET /healthz HTTP/1.1\r\nhost: ").await.unwrap();
        while idle.write_all(b"x").await.is_ok() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    timeout(PATIENCE, dripping).await.expect("it is still connected");
}

#[tokio::test]
async fn a_body_that_was_refused_unread_is_drained_or_the_connection_is_marked_to_close() {
    let Rig { api, backing: _backing, .. } = Rig::start(MODEL).await;
    let (body, reader) = (" ".repeat(300_000), api.new_key("ann", &["runs:read"]).await);
    for (api, request, status) in [
        (&api.with_token("wrong"), "POST /v1/execute", "401"),
        (&reader, "POST /v1/execute", "403"),
        (&api, "POST /v1/nothing", "404"),
        (&api, "PUT /v1/execute", "405"),
    ] {
        let mut socket = send(api, &head(api, request, body.len())).await;
        tokio::time::sleep(Duration::from_millis(50)).await;
        socket.write_all(body.as_bytes()).await.unwrap();
        let refusal = answer(&mut socket).await;
        assert_eq!(&refusal[9..12], status);
        if !refusal.contains("connection: close") {
            socket.write_all(head(api, "GET /healthz", 0).as_bytes()).await.unwrap();
            assert!(answer(&mut socket).await.starts_with("HTTP/1.1 200"));
        }
        let mut withheld = send(api, &head(api, request, body.len())).await;
        assert!(answer(&mut withheld).await.contains("connection: close"), "{status}");
    }
}

#[tokio::test]
async fn large_bodies_wait_for_their_tenants_share_of_the_bytes_in_flight_and_nothing_else_does() {
    let rig = Rig::start(&format!("{MODEL}[limits]\nmebibytes_in_flight = 2")).await;
    let (api, large) = (&rig.api, || json!("x".repeat(100_000)));
    let (other, _) = api.with_token(&rig.backing.variables["PRAXA_OPERATOR_TOKEN"]).new_tenant(0).await;
    // The gateway asks for the body once it has taken room for it.
    let unsent = head(api, "POST /v1/execute", 1 << 20).replace("host:", "expect: 100-continue\r\nhost:");
    let mut hog = send(api, &unsent).await;
    timeout(PATIENCE, hog.read_u8()).await.unwrap().unwrap();

    let mut waiting = std::pin::pin!(api.submit(large(), json!({})));
    assert!(timeout(Duration::from_secs(1), &mut waiting).await.is_err());
    tokio::join!(api.submit(json!("small"), json!({})), other.submit(large(), json!({})));
    drop(hog);
    waiting.await;
}
