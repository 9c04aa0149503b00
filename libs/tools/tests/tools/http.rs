use std::time::{Duration, SystemTime};

use futures::future::join_all;
use praxa_run::CallOutcome;
use praxa_testkit::tools::Tools;
use praxa_tools::ToolCall;
use serde_json::{Value, json};

use crate::{request, servers, text};

#[tokio::test]
async fn an_expired_session_costs_one_handshake_and_each_call_is_resent_once() {
    let mock = Tools::start().await;
    let server = &servers(&mock.config("shop", ""))[0];
    server.listing().await.unwrap();
    mock.state().sessions.clear();
    join_all((0..5).map(|n| text(server, "refund", json!({"n": n})))).await;
    assert_eq!(mock.state().handshakes, 2);
    assert_eq!(mock.runs_of("refund").len(), 5);

    mock.state().is_amnesiac = true;
    assert!(matches!(server.call(request("refund", json!({}))).await.outcome, CallOutcome::NotSent { .. }));
    assert_eq!(mock.state().handshakes, 3);
}

#[tokio::test]
async fn a_lost_answer_is_told_from_an_error_and_nothing_is_resent() {
    let mock = Tools::start().await;
    let server = &servers(&mock.config("shop", ""))[0];
    for then in ["cut", "cut-stream", "endless"] {
        let outcome = server.call(request("refund", json!({"then": then}))).await.outcome;
        assert!(matches!(outcome, CallOutcome::Lost { .. }), "{then}: {outcome:?}");
    }
    for then in ["error", "crash", "refuse", "ask"] {
        let outcome = server.call(request("refund", json!({"then": then}))).await.outcome;
        assert!(matches!(outcome, CallOutcome::Failed { .. }), "{then}: {outcome:?}");
    }
    let slow = ToolCall { timeout: Duration::from_millis(500), ..request("refund", json!({"then": "hold"})) };
    assert_eq!(server.call(slow).await.outcome, CallOutcome::TimedOut);
    let late = ToolCall { send_by: Some(SystemTime::UNIX_EPOCH), ..request("refund", json!({})) };
    assert_eq!(server.call(late).await.outcome, CallOutcome::TooLate);
    assert_eq!(mock.runs_of("refund").len(), 8);
}

#[tokio::test]
async fn a_huge_result_becomes_a_marked_excerpt_and_broken_unicode_is_replaced() {
    let mock = Tools::start().await;
    let server = &servers(&mock.config("shop", ""))[0];
    let expected = format!("{}\n[truncated: these are the first 65535 of 5100000 bytes]", "€".repeat(21_845));
    assert_eq!(text(server, "lookup", json!({"then": "huge"})).await, expected);
    assert_eq!(text(server, "lookup", json!({"then": "surrogate"})).await, "a\u{fffd}b");
}

#[tokio::test]
async fn the_probe_finds_each_servers_revision() {
    let error = |code: i32, data: Value| json!({"error": {"code": code, "message": "no", "data": data}});
    let modern = json!({"resultType": "complete", "supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}, "ttlMs": 0, "cacheScope": "private"});
    for (discovery, version) in [
        ((200, error(-32601, Value::Null)), "2025-11-25"),
        ((200, error(-32602, Value::Null)), "2025-11-25"),
        ((400, Value::Null), "2025-11-25"),
        ((400, error(-32022, json!({"supported": ["2025-03-26", "2025-06-18"]}))), "2025-06-18"),
        ((200, json!({"result": modern})), "2026-07-28"),
    ] {
        let mock = Tools::start().await;
        mock.state().discovery = Some(discovery);
        assert_eq!(text(&servers(&mock.config("shop", ""))[0], "lookup", json!({})).await, "{}");
        let state = mock.state();
        assert_eq!(state.last_headers["mcp-protocol-version"], version);
        assert_eq!(state.last_headers.contains_key("mcp-name"), version == "2026-07-28");
    }

    let mock = Tools::start().await;
    mock.state().discovery = Some((401, Value::Null));
    assert_eq!(
        servers(&mock.config("shop", ""))[0].listing().await.err().unwrap(),
        "authentication failed (HTTP 401). If it takes OAuth, set its auth"
    );
    assert_eq!(mock.state().handshakes, 0);
}

#[tokio::test]
async fn an_empty_cursor_ends_a_list_only_in_the_older_revisions() {
    let modern = json!({"resultType": "complete", "supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}, "ttlMs": 0, "cacheScope": "private"});
    for (is_modern, empty_cursors, tools) in [(false, 1, 1), (true, 1, 3), (true, 2, 3)] {
        let mock = Tools::start().await;
        mock.state().discovery = is_modern.then(|| (200, json!({"result": modern})));
        mock.state().empty_cursors = empty_cursors;
        assert_eq!(servers(&mock.config("shop", ""))[0].listing().await.unwrap().tools.len(), tools);
    }
}
