use std::time::{Duration, SystemTime};

use praxa_run::CallOutcome;
use praxa_testkit::{eventually, installed};
use praxa_tools::ToolCall;
use serde_json::json;

use crate::{request, servers, text};

fn noisy(mode: &str) -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tools/noisy_server.py");
    format!(
        "[tools.noisy]\ncommand = ['{}', '{script}', '{mode}']\nenv = {{ NAMED = '1' }}",
        installed("python/bin/python")
    )
}

#[tokio::test]
async fn noise_and_silence_do_no_harm_and_the_environment_is_only_what_is_named() {
    let variables = text(&servers(&noisy("silent"))[0], "env", json!({})).await;
    // Python sets the locale itself, and macOS its text encoding.
    let variables: Vec<_> =
        variables.split(' ').filter(|name| *name != "LC_CTYPE" && !name.starts_with("__")).collect();
    assert_eq!(variables, ["HOME", "NAMED", "PATH"]);
}

#[tokio::test]
async fn a_server_that_dies_or_hangs_on_a_write_is_started_again() {
    let server = &servers(&noisy("fragile"))[0];
    assert!(matches!(server.call(request("die", json!({}))).await.outcome, CallOutcome::Lost { .. }));
    let send_by = Some(SystemTime::now() + praxa_testkit::PATIENCE);
    let write = ToolCall { send_by, timeout: Duration::from_millis(200), ..request("hang", json!({})) };
    assert_eq!(server.call(write).await.outcome, CallOutcome::TimedOut);
    assert!(text(server, "env", json!({})).await.contains("NAMED"));
}

#[tokio::test]
async fn the_reference_server_works_on_both_transports() {
    let program = installed("node_modules/.bin/mcp-server-everything");
    let port = praxa_servers::free_port().unwrap();
    let mut command = tokio::process::Command::new(&program);
    command
        .arg("streamableHttp")
        .env("PORT", port.to_string())
        .stdout(std::process::Stdio::null())
        .stderr(std::process::Stdio::null());
    let _http = command.kill_on_drop(true).spawn().unwrap();

    for server in servers(&format!(
        "[tools.http]\nurl = 'http://127.0.0.1:{port}/mcp'\n[tools.stdio]\ncommand = ['{program}', 'stdio']"
    )) {
        let listing = eventually(server.name(), async || server.listing().await.ok()).await;
        assert_eq!(listing.unusable, []);
        let sum = listing.tools.iter().find(|tool| tool.own_name == "get-sum").unwrap();
        assert!(sum.check_arguments(&json!({"a": "two"})).unwrap_err().contains("b: is required"));
        assert!(text(&server, "get-sum", json!({"a": 2, "b": 40})).await.contains("42"));
        assert_eq!(text(&server, "echo", json!({"message": "a\0😀"})).await, "Echo: a\0😀");
        assert!(text(&server, "get-tiny-image", json!({})).await.contains("[image/png content, not shown]"));
    }
}
