//! Other people's clients, and the examples.

use std::process::{Command, Stdio};

use praxa_testkit::installed;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::fabric::{Fabric, ROOT, succeed};

fn client(fabric: &Fabric, program: &str, file: &str) -> Command {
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

#[tokio::test]
async fn the_examples_submit_approve_and_resume_through_a_restart() {
    let mut fabric = Fabric::start("").await;
    let examples = [("clients/bin/python", "submit.py"), ("node_modules/.bin/tsx", "submit.ts")];
    for (count, (program, file)) in (1..).zip(examples) {
        let mut command =
            tokio::process::Command::from(client(&fabric, &installed(program), &format!("examples/clients/{file}")));
        command.arg(json!({"steps": [[["refund", {}]]], "say": "all done"}).to_string()).kill_on_drop(true);
        let mut running = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(running.stdout.take().unwrap()).lines();
        assert_eq!(lines.next_line().await.unwrap().unwrap(), "Call shop.refund with {}");
        fabric.restart("gateway").await;
        running.stdin.as_mut().unwrap().write_all(b"y\n").await.unwrap();

        assert_eq!(lines.next_line().await.unwrap().unwrap(), "Approve? [y/N] all done");
        assert_eq!(lines.next_line().await.unwrap().unwrap(), "completed, $0.000030");
        assert!(running.wait().await.unwrap().success());
        assert_eq!(fabric.tools.runs_of("refund").len(), count);
    }
}
