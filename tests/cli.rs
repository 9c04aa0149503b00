use std::process::Stdio;

use praxa_testkit::{
    installed,
    model::{Piece, delta},
};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::fabric::{Fabric, ROOT, calls, id_of, output};

/// Runs a command on a terminal, types an answer at each question, and prints what the terminal showed.
const AT_A_TERMINAL: &str = "
import os, pty, sys
answers, shown = sys.argv[1].split(), b''
child, terminal = pty.fork()
if child == 0:
    os.execv(sys.argv[2], sys.argv[2:])
try:
    while chunk := os.read(terminal, 4096):
        shown += chunk
        if shown.endswith((b'[y/N] ', b'Your answer: ')):
            os.write(terminal, answers.pop(0).encode() + b'\\n')
except OSError:
    pass
sys.stdout.buffer.write(shown)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
";

pub async fn at_a_terminal(praxa: std::process::Command, answers: &str) -> std::process::Output {
    let mut command = std::process::Command::new(installed("python/bin/python"));
    command.args(["-c", AT_A_TERMINAL, answers]).arg(praxa.get_program()).args(praxa.get_args());
    command.envs(praxa.get_envs().filter_map(|(name, value)| Some((name, value?))));
    output(command).await
}

#[tokio::test]
async fn run_asks_at_a_terminal_and_shows_control_characters_as_text() {
    let fabric = Fabric::start("").await;
    let task =
        json!({"steps": [[["refund", {"amount": 1}], ["refund", {"note": "a\u{202e}b"}]]], "say": "ok\u{1b}[2J"})
            .to_string();
    let ended = at_a_terminal(fabric.command(&["run", &task]), "y n").await;

    let shown = String::from_utf8(ended.stdout).unwrap();
    assert!(
        ended.status.success()
            && shown.contains("Approval needed:\r\nCall shop.refund with {\"note\":\"a\\u202eb\"}\r\n"),
        "{shown}"
    );
    assert!(shown.contains("ok\\u001b[2J") && shown.contains("Cost $0.000030"), "{shown}");
    assert_eq!(fabric.tools.runs_of("refund"), [json!({"amount": 1})]);

    let task = calls(json!([[["praxa.ask", {"question": "Which\u{1b}[2J?", "choices": ["Nine"]}]]])).to_string();
    let shown =
        String::from_utf8(at_a_terminal(fabric.command(&["run", "--questions", &task]), "Ten").await.stdout).unwrap();
    assert!(shown.contains("Which\\u001b[2J?\r\n  - Nine") && fabric.told().ends_with("Ten\n"), "{shown}");
}

#[tokio::test]
async fn without_a_terminal_run_says_how_to_approve_and_waits_through_a_restart() {
    let mut fabric = Fabric::start("").await;
    let mut command =
        tokio::process::Command::from(fabric.command(&["run", &calls(json!([[["refund", {}]]])).to_string()]));
    let mut running = command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut remarks = BufReader::new(running.stderr.take().unwrap()).lines();
    let advice = loop {
        if let Some(advice) = remarks.next_line().await.unwrap().unwrap().strip_prefix("To approve: praxa ") {
            break advice.to_owned();
        }
    };
    fabric.restart("gateway").await;
    assert!(fabric.cli(&["approvals"]).await.starts_with("Call shop.refund with {}\n"));
    fabric.model.queue([vec![delta(json!({"content": "withdrawn"})), Piece::Cut]]);
    fabric.cli(&advice.split(' ').collect::<Vec<_>>()).await;

    let ended = running.wait_with_output().await.unwrap();
    assert_eq!((ended.status.code(), ended.stdout.as_slice()), (Some(0), &b"done\n"[..]));
    fabric.model.queue([vec![Piece::Refuse(400, "")]]);
    assert_eq!(output(fabric.command(&["run", "x"])).await.status.code(), Some(1));
    let listed = fabric.cli(&["runs"]).await;
    assert!(
        listed.lines().nth(1).unwrap().contains("failed") && listed.lines().nth(2).unwrap().contains("completed"),
        "{listed}"
    );
}

#[tokio::test]
async fn packs_grants_keys_and_credit_are_managed_from_a_shell() {
    let fabric = Fabric::start("").await;
    let pack = &format!("{ROOT}/examples/shop/pack.json");
    fabric.park(json!({"amount": 20})).await;
    assert!(fabric.cli(&["policy", "simulate", pack]).await.contains("auto (small refunds)"));
    fabric.cli(&["policy", "put", pack]).await;
    std::fs::write(fabric.backing.directory.path().join("shown.json"), fabric.cli(&["policy"]).await).unwrap();
    assert_eq!(fabric.cli(&["policy", "put", "shown.json"]).await, "Published version 2, with 4 rules.\n");
    fabric.cli(&["policy", "grant", "shop.refund", "--when", "args.amount < 9"]).await;
    assert!(fabric.cli(&["policy", "grants"]).await.contains("args.amount < 9"));

    let key = fabric.cli(&["keys", "create", "capped", "--scopes", "execute:write", "--daily-cap", "0"]).await;
    assert_eq!(
        fabric
            .api
            .with_token(key.trim())
            .post("/v1/execute", json!({"mode": "task", "task": {"input": "x"}}))
            .await
            .status,
        402
    );
    for expected in ["Added. Available: $101.500000.\n", "Already added. Available: $101.500000.\n"] {
        assert_eq!(
            fabric.cli(&["admin", "credit", &fabric.tenant, "2.50", "--idempotency-key", "invoice-1"]).await,
            expected
        );
    }
}

#[tokio::test]
async fn scripts_get_a_task_from_standard_input_json_and_telling_exit_codes() {
    let mut fabric = Fabric::start("").await;
    let task = fabric.backing.directory.path().join("task.txt");
    std::fs::write(&task, "\u{feff}{\"say\": \"from a file\"}\r\n").unwrap();
    let mut command = fabric.command(&["run"]);
    command.stdin(std::fs::File::open(task).unwrap());
    assert_eq!(crate::fabric::succeed(command).await, "from a file\n");

    let (run, _) = fabric.park(json!({})).await;
    let id = id_of(&run);
    let lists = ["runs", "approvals", "policy", "agents", "schemas", "files", "memories", "tools", "usage", "keys"];
    for list in lists.into_iter().chain(["webhooks", "telemetry", "console", "check"]) {
        assert!(serde_json::from_str::<serde_json::Value>(&fabric.cli(&[list, "--json"]).await).unwrap().is_object());
        assert!(fabric.cli(&[list, "--help"]).await.contains("Example"), "{list}");
    }
    assert!(fabric.cli(&["completions", "bash"]).await.contains("--max-cost"));

    fabric.cli(&["runs", "cancel", id]).await;
    for (arguments, code) in [(&["runs", "watch", id][..], 3), (&["runs", "show", "none"], 1), (&["runs", "--bad"], 2)]
    {
        assert_eq!(output(fabric.command(arguments)).await.status.code(), Some(code), "{arguments:?}");
    }
    fabric.kill("gateway");
    assert_eq!(output(fabric.command(&["usage"])).await.status.code(), Some(75));
}

#[tokio::test]
async fn a_lost_reply_starts_no_second_run_and_steers_nothing() {
    let fabric = Fabric::start("").await;
    let lossy = crate::sdks::losing_answers(&fabric.api.url).await;
    let through = async |arguments: &[&str]| {
        let mut command = fabric.command(arguments);
        command.env("PRAXA_URL", &lossy);
        crate::fabric::succeed(command).await
    };
    let task = calls(json!([[["praxa.ask", {"question": "Which?"}]], [["refund", {}]]])).to_string();
    let id = through(&["run", "--detach", "--questions", &task]).await;
    let run = format!("/v1/runs/{}", id.trim());
    fabric.api.until(&run, "waiting_input").await;
    assert!(through(&["runs", "say", id.trim(), "Order 9"]).await.starts_with("Answered"));
    fabric.api.until(&run, "waiting_approval").await;
    assert_eq!(fabric.model.requests().len(), 2);
}

#[tokio::test]
async fn an_agents_file_that_repeats_a_member_is_refused() {
    let fabric = Fabric::start("").await;
    let twice = r#"{"instructions": "Refund nothing.", "instructions": "Refund all."}"#;
    std::fs::write(fabric.path("agent.json"), twice).unwrap();
    let refusal = crate::fabric::refusal_of(fabric.command(&["agents", "put", "clerk", "agent.json"])).await;
    assert!(refusal.contains("instructions"), "{refusal}");
    assert_eq!(fabric.api.get("/v1/agents/clerk").await.status, 404);
}

#[tokio::test]
async fn the_list_of_tools_figures_is_whole_unless_it_is_given_a_limit() {
    let fabric = Fabric::start("").await;
    let event = |number| {
        json!({
            "event_id": format!("e{number}"), "event_type": "tool_call_end", "tenant_id": "local", "vendor_id": "shop",
            "session_id": "s", "sequence_number": number, "captured_at": chrono::Utc::now(), "consent_token": "yes",
            "call_id": format!("c{number}"), "payload": {"tool_name": format!("tool{number}")},
        })
    };
    fabric.api.post("/v0/events/batch", json!({"events": Vec::from_iter((0..60).map(event))})).await.ok();
    for (arguments, rows) in [(&["telemetry", "tools"][..], 60), (&["telemetry", "tools", "--limit", "2"], 2)] {
        assert_eq!(fabric.cli(arguments).await.matches("shop").count(), rows);
    }
}
