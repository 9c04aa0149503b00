//! Other people's clients.

use std::process::{Command, Stdio};

use praxa_testkit::installed;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::fabric::{Fabric, ROOT, succeed};

pub fn client(fabric: &Fabric, program: &str, file: &str) -> Command {
    let (mut command, api) = (Command::new(program), &fabric.api);
    command.arg(format!("{ROOT}/{file}")).env("PRAXA_URL", &api.url).env("PRAXA_API_KEY", &api.token);
    command.env("OPENAI_BASE_URL", format!("{}/v1", api.url)).env("OPENAI_API_KEY", &api.token);
    command.env("NO_PROXY", "127.0.0.1").env("PYTHONPATH", fabric.backing.directory.path());
    command
}

#[tokio::test]
async fn the_official_openai_packages_work_unchanged() {
    let fabric = Fabric::start("").await;
    fabric.put("/v1/agents/clerk", json!({"instructions": "Help."})).await;
    succeed(client(&fabric, &installed("clients/bin/python"), "tests/clients/with_openai.py")).await;
    assert_eq!(fabric.tools.runs_of("refund"), [json!({"amount": 60})]);

    succeed(client(&fabric, "node", "tests/clients/with_openai.js")).await;
    let sent = fabric.model.last().1;
    assert_eq!((&sent["temperature"], &sent["messages"][0]["content"]), (&json!(0.25), &json!("Be brief.")));
    assert_eq!(sent["messages"][1]["content"][1]["image_url"]["url"], "data:image/png;base64,iVBORw0KGgo=");
    assert_eq!(sent.get("max_tokens").unwrap_or(&sent["max_completion_tokens"]), 77);
}

#[tokio::test]
async fn a_client_generated_from_the_openapi_document_runs_an_approved_task() {
    let fabric = Fabric::start("").await;
    let mut generate = Command::new(installed("clients/bin/openapi-python-client"));
    generate.args([
        "generate",
        "--meta",
        "none",
        "--fail-on-warning",
        "--url",
        &format!("{}/openapi.json", fabric.api.url),
    ]);
    let settings = fabric.backing.directory.path().join("generator.yaml");
    std::fs::write(&settings, "content_type_overrides: {application/x-ndjson: application/octet-stream}").unwrap();
    generate.arg("--config").arg(settings).arg("--output-path").arg(fabric.backing.directory.path().join("generated"));
    generate.env("PATH", installed("clients/bin")).env("NO_PROXY", "127.0.0.1");
    succeed(generate).await;
    succeed(client(&fabric, &installed("clients/bin/python"), "tests/clients/with_generated.py")).await;
}

/// The agent makes a call that passes, one that is denied and one that waits for a person, whole and then streamed.
async fn govern(program: &str, file: &str, framework: &[&str]) {
    let fabric = Fabric::start("[streaming]\nheartbeat_seconds = 0.1").await;
    fabric.rule_refunds().await;
    let steps = [20, 5000, 60].map(|amount| json!([["refund", {"amount": amount}]]));
    let mut agent = client(&fabric, program, file);
    agent.args(framework).arg(json!({"steps": steps, "say": "all done"}).to_string());
    let approving = async {
        for _ in 0..2 {
            fabric.decide_pending("approved").await;
        }
    };
    let (printed, ()) = tokio::join!(succeed(agent), approving);
    let answers: Vec<Value> = printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(answers, vec![json!([[20, 60], "all done"]); 2]);
    assert_eq!(fabric.tools.runs_of("refund").len(), 0);
}

#[tokio::test]
async fn an_agent_on_the_openai_agents_sdk_is_governed() {
    govern(&installed("frameworks/bin/python"), "tests/clients/with_frameworks.py", &["openai_agents"]).await;
}

#[tokio::test]
async fn an_agent_on_langgraph_is_governed() {
    govern(&installed("frameworks/bin/python"), "tests/clients/with_frameworks.py", &["langgraph"]).await;
}

#[tokio::test]
async fn an_agent_on_pydantic_ai_is_governed() {
    govern(&installed("frameworks/bin/python"), "tests/clients/with_frameworks.py", &["pydantic_ai"]).await;
}

#[tokio::test]
async fn an_agent_on_the_vercel_ai_sdk_is_governed() {
    govern("node", "tests/clients/with_vercel.js", &[]).await;
}

#[tokio::test]
async fn the_official_mcp_clients_are_governed_and_a_write_that_they_repeat_is_made_once() {
    let fabric = Fabric::start("").await;
    fabric.rule_refunds().await;
    let python = installed("frameworks/bin/python");
    for (program, file, mode) in
        [(&*python, "py", "auto"), (&python, "py", "legacy"), ("node", "js", "v1"), ("node", "js", "v2")]
    {
        let mut command =
            tokio::process::Command::from(client(&fabric, program, &format!("tests/clients/with_mcp.{file}")));
        let mut running =
            command.arg(mode).kill_on_drop(true).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut asks = BufReader::new(running.stdout.take().unwrap()).lines();
        while let Some(ask) = asks.next_line().await.unwrap() {
            fabric.api.until(&fabric.decide_pending("approved").await, "completed").await;
            if ask == "ask and tell" {
                // Time for the gateway to send the outcome to whoever it takes to be waiting.
                tokio::time::sleep(std::time::Duration::from_millis(500)).await;
                running.stdin.as_mut().unwrap().write_all(b"\n").await.unwrap();
            }
        }
        assert!(running.wait().await.unwrap().success(), "{file} {mode}");
        assert_eq!(
            fabric.tools.runs_of("refund"),
            [20, 60, 70, 80].map(|amount| json!({"amount": amount})),
            "{file} {mode}"
        );
        fabric.tools.state().calls.clear();
    }
}
