//! Our SDKs, installed from their built packages.

use std::{
    collections::HashMap,
    fs,
    process::{Command, Stdio},
    sync::{Arc, Mutex},
};

use axum::{body::Body, extract::Request, response::Response};
use futures::{StreamExt, stream};
use praxa_testkit::{eventually, installed, receiver::Receiver};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::{
    clients::client,
    fabric::{EGRESS, Fabric, Process, ROOT, output, succeed},
};

pub fn python(fabric: &Fabric, file: &str) -> Command {
    let mut command = client(fabric, &installed("sdks/python/bin/python"), file);
    command.env("PYTHONUNBUFFERED", "1");
    command
}

/// The file is copied to where the package is installed.
pub fn node(fabric: &Fabric, file: &str, copy: &str) -> Command {
    let copy = installed(&format!("sdks/node/{copy}"));
    fs::copy(format!("{ROOT}/{file}"), &copy).unwrap();
    let mut command = Command::new(installed("node_modules/.bin/tsx"));
    command.arg(copy).current_dir(installed("sdks/node"));
    command.env("PRAXA_URL", &fabric.api.url).env("PRAXA_API_KEY", &fabric.api.token);
    command
}

/// Passes requests on, but loses the first answer to each that starts a run, claims a call or reports one.
pub async fn losing_answers(gateway: &str) -> String {
    let (gateway, seen) = (gateway.to_owned(), Arc::new(Mutex::new(std::collections::HashSet::new())));
    let relay = move |request: Request| async move {
        let (head, body) = request.into_parts();
        let path = head.uri.path();
        let is_risky = ["/execute", "/calls", "/claim", "/result", "/messages"].iter().any(|end| path.ends_with(end));
        let is_first =
            is_risky && seen.lock().unwrap().insert(format!("{path} {:?}", head.headers.get("idempotency-key")));
        let request = reqwest::Client::builder()
            .no_proxy()
            .build()
            .unwrap()
            .request(head.method, format!("{gateway}{}", head.uri));
        let answer = request
            .headers(head.headers)
            .body(axum::body::to_bytes(body, usize::MAX).await.unwrap())
            .send()
            .await
            .unwrap();
        match is_first {
            true => Response::builder().status(502).body(Body::empty()).unwrap(),
            false => {
                Response::builder().status(answer.status()).body(Body::from_stream(answer.bytes_stream())).unwrap()
            }
        }
    };
    praxa_testkit::serve(axum::Router::new().fallback(relay)).await
}

#[tokio::test]
async fn each_sdk_guards_serves_and_verifies_although_answers_are_lost() {
    let fabric = Fabric::start(EGRESS).await;
    let (api, receiver) = (&fabric.api, Receiver::start(200).await);
    fabric.rule_refunds().await;
    let endpoint = api.post("/v1/webhooks", json!({"url": receiver.url, "events": ["response.final"]})).await.ok();
    api.submit(json!("hello"), json!({})).await;
    let delivery = receiver.until_requests(1).await.remove(0);
    let hook = json!({"secret": endpoint["secret"], "body": delivery.body, "headers": delivery.headers});
    let url = losing_answers(&api.url).await;
    for mut checks in [python(&fabric, "tests/sdks/checks.py"), node(&fabric, "tests/sdks/checks.js", "checks.mjs")] {
        checks.arg(hook.to_string()).env("PRAXA_URL", &url);
        succeed(checks).await;
    }
}

#[tokio::test]
async fn the_examples_run_a_function_once_approved_and_resume_through_a_restart() {
    let mut fabric = Fabric::start("").await;
    for example in [python(&fabric, "examples/sdk/credit.py"), node(&fabric, "examples/sdk/credit.mts", "credit.mts")] {
        let mut command = tokio::process::Command::from(example);
        command.arg(
            json!({"steps": [[["give_credit", {"customer_id": 7, "amount": 60}]]], "say": "all done"}).to_string(),
        );
        let mut running = command.kill_on_drop(true).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(running.stdout.take().unwrap()).lines();
        assert_eq!(
            lines.next_line().await.unwrap().unwrap(),
            r#"Call app.give_credit with {"amount":60,"customer_id":7}"#
        );
        fabric.restart("gateway").await;
        running.stdin.as_mut().unwrap().write_all(b"y\n").await.unwrap();
        for line in ["Approve? [y/N] Credited $60.00 to customer 7.", "all done", "completed, $0.000030"] {
            assert_eq!(lines.next_line().await.unwrap().unwrap(), line);
        }
        assert!(running.wait().await.unwrap().success());
    }
}

#[tokio::test]
async fn a_langgraph_node_that_is_rerun_after_a_crash_refunds_once() {
    let fabric = Fabric::start("").await;
    let graph = || {
        let mut command = client(&fabric, &installed("frameworks/bin/python"), "tests/sdks/graph.py");
        command.current_dir(fabric.backing.directory.path());
        command
    };
    let (crashed, _) = tokio::join!(output(graph()), fabric.decide_pending("approved"));
    assert_eq!(crashed.status.code(), None, "{crashed:?}");
    assert_eq!(String::from_utf8(crashed.stdout).unwrap(), format!("refunding\n{}", succeed(graph()).await));
}

#[tokio::test]
async fn twenty_workers_race_for_200_calls_and_none_runs_twice_unless_a_person_says_so() {
    let fabric = Fabric::start("").await;
    let (api, ledger) = (&fabric.api, fabric.backing.directory.path().join("ledger"));
    fabric.put_policy(json!([{"name": "all", "decision": "auto"}])).await;
    fabric.put("/v1/agents/clerk", json!({"functions": [{"name": "refund", "timeoutSeconds": 10}]})).await;
    let key = api.new_key("worker", &["calls:execute"]).await.token;
    let mut workers = Vec::new();
    for _ in 0..20 {
        let mut command = python(&fabric, "tests/sdks/worker.py");
        let mut worker =
            command.env("LEDGER", &ledger).env("PRAXA_API_KEY", &key).stdout(Stdio::piped()).spawn().unwrap();
        let mut ready =
            BufReader::new(tokio::process::ChildStdout::from_std(worker.stdout.take().unwrap()).unwrap()).lines();
        workers.push(Process(worker));
        assert_eq!(ready.next_line().await.unwrap().unwrap(), "ready");
    }
    // Twenty workers can overload a small machine, and a client then repeats what was answered with a 503.
    let ask = async |method: &str, path: &str, body: Value| {
        let answered = async || Some(api.call(method, path, body.clone()).await).filter(|reply| reply.status != 503);
        eventually("an answer", answered).await
    };
    let call = async |order_id: u32| {
        let (arguments, key) = (json!({"order_id": order_id}), format!("order-{order_id}"));
        let body = json!({"tool": "app.refund", "agentId": "clerk", "arguments": arguments, "idempotencyKey": key});
        ask("POST", "/v1/calls", body).await.ok()
    };
    stream::iter(0..200).map(call).buffer_unordered(16).count().await;
    let count = async |status: &str| {
        ask("GET", &format!("/v1/runs?status={status}&limit=200"), Value::Null).await.ok()["data"]
            .as_array()
            .unwrap()
            .len()
    };
    let doubts = eventually("every call to end or be in doubt", async || {
        let settled = count("completed").await + count("reconcile_required").await;
        (settled == 200).then_some(())?;
        api.get("/v1/approvals?limit=200").await.body["data"].as_array().cloned()
    })
    .await;
    let runs_by_id = || {
        let mut runs = HashMap::<String, usize>::new();
        fs::read_to_string(&ledger)
            .unwrap()
            .lines()
            .for_each(|line| *runs.entry(line.split_once(' ').unwrap().1.to_owned()).or_default() += 1);
        runs
    };
    let before = runs_by_id();
    assert!(before.values().all(|times| *times == 1), "{before:?}");
    assert!(doubts.len() >= 4 && workers.iter_mut().filter_map(|worker| worker.0.try_wait().unwrap()).count() >= 4);

    fs::write(ledger.with_extension("calm"), "").unwrap();
    let mut resent = Vec::new();
    for doubt in &doubts {
        let (run, finding) =
            (doubt["runId"].as_str().unwrap(), json!({"toolCallId": "call00001", "outcome": "not_happened"}));
        resent.extend((ask("POST", &format!("/v1/runs/{run}/reconcile"), finding).await.status == 200).then_some(run));
    }
    eventually("all to complete", async || (count("completed").await == 200).then_some(())).await;
    let after = runs_by_id();
    assert!(after.len() == 200 && after.values().any(|times| *times == 2));
    assert!(after.iter().all(|(run, times)| *times <= 1 + usize::from(resent.contains(&run.as_str()))), "{after:?}");
}
