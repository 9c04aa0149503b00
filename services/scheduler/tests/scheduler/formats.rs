//! One suite of scenarios, on each wire format. Every request is then held to its provider's published types.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use praxa_contract::step::StepRequest;
use praxa_proto::api::{PutRequest, scheduler_service_client::SchedulerServiceClient};
use praxa_run::{
    Run,
    events::{Admitted, OutputMode, PromptMessage, Status, ToolChoice},
};
use praxa_service::{access, grpc};
use praxa_testkit::{
    formats::{End, Said, reply, server_error},
    installed,
    model::{Answer, Piece},
    of_type, runs, text_of,
};
use serde_json::{Value, json};

use crate::Rig;

struct Suite {
    rig: Rig,
    kind: &'static str,
}

#[tokio::test]
async fn chat_completions() {
    Suite::run("openai").await;
}

#[tokio::test]
async fn responses() {
    let first = Suite::run("openai-responses").await.remove(0);
    assert_eq!((&first["store"], &first["include"]), (&json!(false), &json!(["reasoning.encrypted_content"])));
}

#[tokio::test]
async fn messages() {
    Suite::run("anthropic").await;
}

impl Suite {
    async fn run(kind: &'static str) -> Vec<Value> {
        let mut suite = Self { rig: Rig::start("").await, kind };
        suite.reasoning_and_calls_go_back_as_they_came_after_a_restart().await;
        suite.reasoning_that_is_refused_is_dropped_once_and_for_all().await;
        suite.a_reply_that_is_cut_refused_or_broken_makes_no_call().await;
        suite.a_results_image_is_shown_or_said_to_be_missing().await;
        suite.an_overflow_in_other_words_shortens_the_request().await;
        suite.a_schema_and_the_callers_settings_are_sent().await;
        suite.the_default_model_is_sent_nothing_that_it_refuses().await;

        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/clients/published_types.py");
        let mut check =
            Command::new(installed("clients/bin/python")).args([script, kind]).stdin(Stdio::piped()).spawn().unwrap();
        check.stdin.take().unwrap().write_all(json!(suite.rig.model.requests()).to_string().as_bytes()).unwrap();
        assert!(check.wait().unwrap().success());
        suite.rig.model.requests()
    }

    fn says(&self, said: &[Said<'_>]) -> Answer {
        reply(self.kind, said, End::Stop)
    }

    fn done(&self) -> Answer {
        self.says(&[Said::Text("Done.")])
    }

    fn sent(&self) -> String {
        self.rig.model.last().1.to_string()
    }

    /// Each step is, in order, one of the bodies that came after the first `before`. The others were refused, and sent again.
    async fn check_rebuilt(&self, run: &Run, before: usize) {
        let mut bodies = self.rig.model.bodies().into_iter().skip(before);
        let peer = self.rig.backing.peer(&self.rig.url);
        for step in 1..=run.usage.model_calls {
            let (caller, id) = (Some(access::operator(&run.key.tenant)), run.key.run.to_string());
            let request = PutRequest { caller, id, document: Some(grpc::document(step)) };
            let answer = SchedulerServiceClient::new(peer.clone()).get_step_request(request).await.unwrap();
            let sent: StepRequest = serde_json::from_str(&answer.get_ref().json).unwrap();
            assert!(sent.exact && bodies.any(|body| body == sent.request.get()), "{step}: {sent:?}");
        }
        assert_eq!(bodies.next(), None);
    }

    /// The requests that the run made, and its events. It must complete.
    async fn complete(&self, answers: Vec<Answer>, change: impl FnOnce(&mut Admitted)) -> (Vec<Value>, Vec<Value>) {
        let (before, count, mut terms) =
            (self.rig.model.requests().len(), answers.len(), runs::terms("go", &[self.kind]));
        self.rig.model.queue(answers);
        change(&mut terms);
        let (run, events) = self.rig.ended(&self.rig.admit(terms).await).await;
        self.check_rebuilt(&run, before).await;
        let requests = self.rig.model.requests().split_off(before);
        assert_eq!((run.status(), requests.len()), (Status::Completed, count), "{events:?}");
        (requests, events)
    }

    async fn reasoning_and_calls_go_back_as_they_came_after_a_restart(&mut self) {
        let calls =
            [Said::Call("a", "refund", r#"{"z":1,"amount":2}"#), Said::Call("b", "lookup", r#"{"then":"error"}"#)];
        self.rig
            .model
            .queue([self.says(&[Said::Signed("sig-1"), Said::Text("One moment. "), calls[0], calls[1]]), self.done()]);
        let key = self.rig.admit(runs::terms("go", &[self.kind])).await;
        self.rig.restart_and_decide(&key, &[true]).await;
        let (run, events) = self.rig.ended(&key).await;
        self.check_rebuilt(&run, 0).await;

        assert_eq!((text_of(&events), run.text()), ("One moment. Done.".to_owned(), "Done.".to_owned()));
        assert_eq!((run.usage.input_tokens, run.usage.billed_micros), (200, 2 * (40 + 6 + 5)));
        assert_eq!(self.rig.tools.runs_of("refund"), [json!({"amount": 2, "z": 1})]);
        let sent = self.sent().replace('\\', "");
        assert!(["sig-1", "One moment. ", r#"{"z":1,"amount":2}"#].iter().all(|part| sent.contains(part)), "{sent}");
        assert!(self.rig.model.last().0["user-agent"].as_bytes().starts_with(b"praxa/"));
    }

    async fn reasoning_that_is_refused_is_dropped_once_and_for_all(&self) {
        let step = |signature, id| self.says(&[Said::Signed(signature), Said::Call(id, "lookup", "{}")]);
        let error = match self.kind {
            "anthropic" => {
                json!({"type": "invalid_request_error", "message": "The block is bound to a different conversation."})
            }
            _ => json!({"code": "invalid_encrypted_content", "message": "No."}),
        };
        let answers = vec![step("sig-old", "a"), vec![Piece::Error(400, error)], step("sig-new", "b"), self.done()];
        let (requests, events) = self.complete(answers, |_| {}).await;
        let has = |signature| Vec::from_iter(requests.iter().map(|request| request.to_string().contains(signature)));
        assert_eq!([has("sig-old"), has("sig-new")], [[false, true, false, false], [false, false, false, true]]);
        assert!(of_type(&events, "retry").is_empty());
    }

    async fn a_reply_that_is_cut_refused_or_broken_makes_no_call(&self) {
        let said = [Said::Text("So far"), Said::Call("a", "lookup", r#"{"amount":99}"#)];
        let all_but_the_end = self.says(&said).split_last().unwrap().1.to_vec();
        for flawed in [
            reply(self.kind, &said, End::Length),
            [&all_but_the_end[..], &[Piece::Cut]].concat(),
            [&all_but_the_end[..], &[server_error(self.kind)]].concat(),
            self.says(&[Said::Signed("sig-alone")]),
        ] {
            let (_, events) = self.complete(vec![flawed, self.done()], |_| {}).await;
            assert_eq!(of_type(&events, "retry").len(), 1);
        }
        let (_, events) = self.complete(vec![reply(self.kind, &said, End::Refusal)], |_| {}).await;
        assert_eq!(of_type(&events, "warning")[0]["code"], "reply_refused");
        assert!(!self.rig.tools.runs_of("lookup").contains(&json!({"amount": 99})));
    }

    async fn a_results_image_is_shown_or_said_to_be_missing(&self) {
        let look = || self.says(&[Said::Call("a", "lookup", r#"{"then":"picture"}"#)]);
        // As text, the image would cost more than this.
        let cap = |terms: &mut Admitted| terms.budget.as_mut().unwrap().cap_micros = 30_000;
        let (_, events) = self.complete(vec![look(), self.done()], cap).await;
        assert_eq!(self.sent().matches(&"iVBO".repeat(100_000)).count(), 1);
        assert!(self.sent().contains("A chart.") && json!(events).to_string().len() < 10_000);

        let blind = Piece::Error(500, json!({"message": "image input is not supported"}));
        self.complete(vec![look(), vec![blind], self.done()], cap).await;
        assert!(self.sent().contains("cannot be shown") && !self.sent().contains("iVBO"));
    }

    async fn an_overflow_in_other_words_shortens_the_request(&self) {
        let long = json!({"note": "wordiness ".repeat(800)}).to_string();
        let message = "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).";
        let answers = vec![
            self.says(&[Said::Call("a", "lookup", &long)]),
            vec![Piece::Error(400, json!({"message": message}))],
            self.done(),
        ];
        let (requests, _) = self.complete(answers, |_| {}).await;
        assert!(requests[2].to_string().len() < requests[1].to_string().len());
    }

    async fn a_schema_and_the_callers_settings_are_sent(&self) {
        let structured = |terms: &mut Admitted| {
            terms.set_output_mode(OutputMode::Structured);
            terms.schema_id = "count".to_owned();
            let prompt = terms.prompt.as_mut().unwrap();
            prompt.output_schema_json = json!({"type": "object", "properties": {"n": {"type": "integer"}}}).to_string();
            prompt.sampling_json = json!({"temperature": 0.5, "stop": ["END"]}).to_string();
            terms.tools.get_or_insert_default().deny.push("*".to_owned());
        };
        let (requests, _) = self.complete(vec![self.says(&[Said::Text(r#"{"n": 1}"#)])], structured).await;
        // The provider `openai` has a temperature of the operator's.
        assert_eq!(requests[0]["temperature"].as_f64(), Some(if self.kind == "openai" { 0.0 } else { 0.5 }));
        assert_eq!(
            [self.sent().contains("json_schema"), self.sent().contains("END")],
            [true, self.kind != "openai-responses"]
        );
    }

    async fn the_default_model_is_sent_nothing_that_it_refuses(&self) {
        let is_claude = self.kind == "anthropic";
        let demanding = |terms: &mut Admitted| {
            let model = &mut terms.models[0];
            (model.id, model.name) =
                ("other".to_owned(), if is_claude { "claude-sonnet-5-5" } else { "gpt-5.6" }.to_owned());
            let prompt = terms.prompt.as_mut().unwrap();
            prompt.sampling_json =
                if is_claude { json!({"top_p": 0.5}) } else { json!({"top_p": 0.5, "reasoning_effort": "high"}) }
                    .to_string();
            prompt.messages.push(PromptMessage { from_assistant: true, ..prompt.messages[0].clone() });
            prompt.tool_choice = Some(ToolChoice { required: true, ..ToolChoice::default() });
        };
        let (requests, events) =
            self.complete(vec![self.says(&[Said::Call("a", "lookup", "{}")]), self.done()], demanding).await;
        let first = &requests[0];
        assert_eq!((first.get("top_p"), &of_type(&events, "warning")[0]["code"]), (None, &json!("setting_ignored")));
        match self.kind {
            "openai" => assert_eq!([&first["reasoning_effort"], &first["tool_choice"]], ["none", "required"]),
            "anthropic" => {
                assert_eq!((first.get("tool_choice"), &first["messages"][2]["role"]), (None, &json!("user")))
            }
            _ => assert_eq!([&first["reasoning"]["effort"], &first["tool_choice"]], ["high", "required"]),
        }
    }
}
