//! Calls that outlast their timeout: with progress, as a task, or on a command that is being drained.

use std::{
    fs,
    process::{Command, Stdio},
    time::Duration,
};

use praxa_testkit::{Api, eventually, installed};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::sleep;

use crate::fabric::{Fabric, Process, ROOT};

/// A write is sent within this of its intent, and so is quiet this long after its timeout.
const SEND_WINDOW: Duration = Duration::from_secs(5);

struct Slow {
    fabric: Fabric,
    api: Api,
    folder: TempDir,
    _server: Option<Process>,
}

impl Slow {
    async fn start(is_http: bool, settings: &str) -> Self {
        let (folder, python, script) =
            (TempDir::new().unwrap(), installed("tasks/bin/python"), format!("{ROOT}/tests/clients/slow_server.py"));
        let (mut place, mut _server) = (format!("command = ['{python}', '{script}', {:?}]", folder.path()), None);
        if is_http {
            let (url, server) =
                serve(Command::new(python).arg(script).arg(folder.path()), |command, port| command.arg(port)).await;
            (place, _server) = (format!("url = '{url}'"), Some(server));
        }
        let fabric = Fabric::start(&format!("[tools.slow]\n{place}\n{settings}")).await;
        fabric.put_policy(json!([{"name": "all", "decision": "auto"}])).await;
        Self { api: fabric.api.clone(), fabric, folder, _server }
    }

    /// Returns once the tool is running.
    async fn call(&self, tool: &str, mark: &str) -> String {
        let run = call(&self.api, &format!("slow.{tool}"), json!({"mark": mark})).await;
        eventually("the tool to start", async || (self.starts(mark) > 0).then_some(())).await;
        run
    }

    fn starts(&self, mark: &str) -> usize {
        fs::read_to_string(self.folder.path().join("started"))
            .unwrap_or_default()
            .lines()
            .filter(|line| *line == mark)
            .count()
    }

    async fn finish(&self, run: &str, mark: &str) -> String {
        fs::write(self.folder.path().join(mark), "").unwrap();
        self.api.until(run, "completed").await["result"]["text"].as_str().unwrap().to_owned()
    }
}

async fn deny(api: &Api, run: &str) -> u16 {
    api.post(&format!("{run}/reconcile"), json!({"toolCallId": "call00001", "outcome": "not_happened"})).await.status
}

pub async fn serve(
    command: &mut Command,
    with_port: impl FnOnce(&mut Command, String) -> &mut Command,
) -> (String, Process) {
    let port = praxa_servers::free_port().unwrap();
    let server =
        Process(with_port(command, port.to_string()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    eventually("the server", async || tokio::net::TcpStream::connect(("127.0.0.1", port)).await.ok()).await;
    (format!("http://127.0.0.1:{port}/mcp"), server)
}

async fn call(api: &Api, tool: &str, arguments: Value) -> String {
    let run = api.post("/v1/calls", json!({"tool": tool, "arguments": arguments, "questions": true})).await.ok();
    run["links"]["self"].as_str().unwrap().to_owned()
}

async fn until_logged(api: &Api, run: &str, event: &str) {
    eventually(event, async || api.get(&format!("{run}/log")).await.text.contains(event).then_some(())).await;
}

#[tokio::test]
async fn progress_extends_a_read_up_to_its_most() {
    let slow =
        Slow::start(false, "timeout_seconds = 3\nmax_timeout_seconds = 15\noverrides.chatty.read_only = true").await;
    let (ends, endless) = (slow.call("chatty", "ends").await, slow.call("chatty", "endless").await);
    sleep(Duration::from_secs(6)).await;
    assert!(slow.finish(&ends, "ends").await.starts_with("ends"));
    assert_eq!(slow.api.until(&endless, "failed").await["failure"]["code"], "tool_timed_out");
}

#[tokio::test]
async fn a_write_that_was_extended_cannot_be_denied_when_its_first_timeout_is_over() {
    let mut slow = Slow::start(true, "timeout_seconds = 3\nmax_timeout_seconds = 600").await;
    let (ends, lost) = (slow.call("chatty", "ends").await, slow.call("chatty", "lost").await);
    sleep(SEND_WINDOW + Duration::from_secs(4)).await;
    slow.finish(&ends, "ends").await;
    slow.fabric.restart("scheduler").await;
    slow.api.until(&lost, "reconcile_required").await;
    assert_eq!((deny(&slow.api, &lost).await, slow.starts("lost")), (409, 1));
}

#[tokio::test]
async fn a_command_is_drained_and_then_ended_and_only_then_is_its_write_quiet() {
    let slow = Slow::start(false, "overrides.silent.timeout_seconds = 1").await;
    let (other, stuck) = (slow.call("patient", "other").await, slow.call("silent", "stuck").await);
    slow.api.until(&stuck, "reconcile_required").await;
    let newer = slow.finish(&slow.call("patient", "newer").await, "newer").await;
    sleep(SEND_WINDOW + Duration::from_secs(1)).await;
    assert_eq!(deny(&slow.api, &stuck).await, 409);
    let process = |answer: &str| answer.rsplit(' ').next().unwrap().to_owned();
    assert_ne!(process(&slow.finish(&other, "other").await), process(&newer));
    eventually("the write to be quiet", async || (deny(&slow.api, &stuck).await == 200).then_some(())).await;
    assert!(slow.folder.path().join("terminated").exists());
}

#[tokio::test]
async fn a_task_parks_its_run_and_outlasts_the_replica_that_watched_it() {
    let mut slow = Slow::start(true, "timeout_seconds = 5").await;
    let (watched, adopted) = (slow.call("background", "watched").await, slow.call("background", "adopted").await);
    until_logged(&slow.api, &adopted, "parked").await;
    assert!(slow.finish(&watched, "watched").await.starts_with("watched"));
    slow.fabric.restart("scheduler").await;
    assert!(slow.finish(&adopted, "adopted").await.starts_with("adopted"));
    assert_eq!((slow.starts("adopted"), &slow.api.get(&adopted).await.ok()["usage"]["toolCalls"]), (1, &json!(1)));
}

#[tokio::test]
async fn a_task_that_is_lost_or_overdue_is_in_doubt_and_is_not_made_again() {
    let command = format!("command = ['{}']", installed("node_modules/.bin/mcp-server-everything"));
    let mut fabric =
        Fabric::start(&format!("[tools.kept]\n{command}\n[tools.hasty]\n{command}\ntask_timeout_seconds = 1")).await;
    let api = fabric.api.clone();
    fabric.put_policy(json!([{"name": "all", "decision": "auto"}])).await;
    api.until(&call(&api, "hasty.simulate-research-query", json!({"topic": "t"})).await, "reconcile_required").await;

    let lost = call(&api, "kept.simulate-research-query", json!({"topic": "python", "ambiguous": true})).await;
    api.until(&lost, "waiting_input").await;
    fabric.restart("scheduler").await;
    api.post(&format!("{lost}/messages"), json!({"text": "snake"})).await.ok();
    assert_eq!(api.until(&lost, "reconcile_required").await["usage"]["toolCalls"], 1);
    assert_eq!(deny(&api, &lost).await, 409);
}

#[tokio::test]
async fn the_reference_servers_task_asks_and_ends_on_both_transports() {
    let everything = installed("node_modules/.bin/mcp-server-everything");
    let (url, _server) =
        serve(Command::new(&everything).arg("streamableHttp"), |command, port| command.env("PORT", port)).await;
    let fabric = Fabric::start(&format!("[tools.web]\nurl = '{url}'\n[tools.local]\ncommand = ['{everything}']")).await;
    fabric.put_policy(json!([{"name": "all", "decision": "auto"}])).await;
    let research = async |server: &str, ambiguous: bool| {
        let (api, tool) = (&fabric.api, format!("{server}.simulate-research-query"));
        let run = call(api, &tool, json!({"topic": "python", "ambiguous": ambiguous})).await;
        until_logged(api, &run, "parked").await;
        if ambiguous {
            api.until(&run, "waiting_input").await;
            api.post(&format!("{run}/messages"), json!({"text": "snake"})).await.ok();
        }
        let report = api.until(&run, "completed").await["result"]["text"].take().to_string();
        assert!(report.contains("Research Report") && report.contains("snake") == ambiguous, "{report}");
    };
    tokio::join!(research("web", false), research("web", true), research("local", true));
}
