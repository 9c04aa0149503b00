//! The scheduler alone, on real NATS and PostgreSQL, against models and tools that misbehave.

mod anthropic;
mod driving;
mod formats;
mod lanes;
mod openai;
mod replies;
mod toolbox;

use praxa_run::{Input, Run, RunKey, events::Admitted};
use praxa_service::Context;
use praxa_testkit::{Backing, model::Model, peers, runs, tools::Tools};
use serde_json::Value;

/// The providers `openai`, `openai-responses`, `anthropic` and `deepseek` are all the one stand-in.
struct Rig {
    backing: Backing,
    config: String,
    context: Context,
    url: String,
    log: praxa_journal::Log,
    model: Model,
    tools: Tools,
}

impl Rig {
    async fn start(more_config: &str) -> Self {
        let (mut backing, model, tools) = tokio::join!(Backing::start(), Model::start(), Tools::start());
        peers::stand_in(&mut backing).await;
        backing.set("MODEL_KEY", "sk-operator");
        let config = [
            "lanes.default = ['openai']\n".to_owned(),
            model.config(
                "openai",
                "openai",
                "api_key_env = 'MODEL_KEY'\nheaders = { x-team = 'a' }\nextra_body = { temperature = 0 }",
            ),
            model.config("anthropic", "anthropic", "api_key_env = 'MODEL_KEY'"),
            model.config("openai-responses", "openai-responses", "api_key_env = 'MODEL_KEY'"),
            model.config("deepseek", "openai", "always_send_reasoning = true\nconcurrent_calls = 1"),
            tools.config("shop", ""),
            more_config.replace("MODEL_URL", &model.url),
        ]
        .concat();
        let (context, url) = backing.run(praxa_scheduler::SCHEMA, praxa_scheduler::run, &config).await;
        Self { log: context.open_log().await.unwrap(), backing, config, context, url, model, tools }
    }

    async fn admit(&self, terms: Admitted) -> RunKey {
        runs::admit(&self.log, terms).await
    }

    async fn ended(&self, key: &RunKey) -> (Run, Vec<Value>) {
        runs::ended(&self.log, key).await
    }

    async fn run(&self, input: impl ToString, lane: &[&str]) -> (Run, Vec<Value>) {
        self.ended(&self.admit(runs::terms(&input.to_string(), lane)).await).await
    }

    /// Waits for the run to park, replaces the scheduler, and answers each pending approval in turn.
    async fn restart_and_decide(&mut self, key: &RunKey, answers: &[bool]) {
        let run = runs::until(&self.log, key, |run| run.phase == praxa_run::Phase::Parked).await;
        self.context.shutdown.cancel();
        (self.context, self.url) = self.backing.run(praxa_scheduler::SCHEMA, praxa_scheduler::run, &self.config).await;
        let decisions = run.open_calls().zip(answers).map(|(call, approved)| Input::Approve {
            digest: call.digest.clone(),
            approved: *approved,
            approver: "bob".into(),
            reason: String::new(),
            carrier: String::new(),
        });
        runs::decide(&self.log, key, &decisions.collect::<Vec<_>>()).await;
    }

    /// The messages of the last request.
    fn messages(&self) -> Value {
        self.model.last().1["messages"].clone()
    }
}
