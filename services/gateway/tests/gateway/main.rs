//! The gateway alone, on real NATS and PostgreSQL. Tests play the scheduler by writing to the journal.

mod admission;
mod connections;
mod jwt;
mod streaming;

use praxa_run::{Input, RunKey};
use praxa_service::Context;
use praxa_testkit::{Api, Backing, peers, runs};
use serde_json::{Value, json};

const MODEL: &str = "[providers.p]\nkind = 'openai'\n[models.m]\nprovider = 'p'\nname = 'm'\ninput_usd_per_mtok = 1\noutput_usd_per_mtok = 1\n";

struct Rig {
    backing: Backing,
    context: Context,
    log: praxa_journal::Log,
    api: Api,
    tenant: String,
}

impl Rig {
    async fn start(config: &str) -> Self {
        let mut backing = Backing::start().await;
        peers::stand_in(&mut backing).await;
        praxa_scheduler::SCHEMA.migrate(&backing.environment()).await.unwrap();
        let (context, url) = backing.run(praxa_gateway::SCHEMA, praxa_gateway::run, config).await;
        let (api, tenant) = Api::new(&url, &backing.variables["PRAXA_OPERATOR_TOKEN"]).new_tenant(0).await;
        Self { log: context.open_log().await.unwrap(), backing, context, api, tenant }
    }

    async fn another_gateway(&self, config: &str) -> Api {
        self.api.at(&self.backing.run(praxa_gateway::SCHEMA, praxa_gateway::run, config).await.1)
    }

    async fn decide(&self, run: &str, inputs: &[Input]) {
        let key = RunKey::new(&self.tenant, run.rsplit('/').next().unwrap().parse().unwrap());
        runs::decide(&self.log, &key, inputs).await;
    }
}

fn task() -> Value {
    json!({"mode": "task", "task": {"input": "hi"}})
}

fn turn(request_id: &str) -> Value {
    let messages = json!([{"id": "m1", "role": "user", "parts": [{"type": "text", "text": "hi"}]}]);
    json!({"apiVersion": "v1", "requestId": request_id, "client": {"kind": "cli", "name": "t", "version": "1"}, "messages": messages})
}

fn with(mut body: Value, members: Value) -> Value {
    body.as_object_mut().unwrap().extend(members.as_object().unwrap().clone());
    body
}
