//! Writing runs straight to the log, in place of the services that a test leaves out.

use praxa_contract::event::public_events;
use praxa_journal::{History, Log, now_ms};
use praxa_run::{
    Chain, Input, ModelReply, Proposal, ReportedTokens, Run, RunKey,
    events::{
        Admitted, Budget, Limits, Model, Price, Pricing, Prompt, PromptMessage, PromptPart, Tier, Verdict, prompt_part,
    },
};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{TENANT, eventually};

/// A run of `alice` on the named providers, each with a model of the same name at one micro a token.
pub fn terms(input: &str, providers: &[&str]) -> Admitted {
    let model = |name: &&str| Model {
        id: (*name).to_owned(),
        provider: (*name).to_owned(),
        name: (*name).to_owned(),
        max_output_tokens: 1000,
        max_attempts: 2,
        ..Model::default()
    };
    let price = Price { input: 1_000_000, output: 1_000_000, cache_read: 100_000, cache_write: 2_000_000 };
    let parts = vec![PromptPart { kind: Some(prompt_part::Kind::Text(input.to_owned())) }];
    Admitted {
        subject: "alice".to_owned(),
        limits: Some(Limits {
            max_steps: 10,
            max_duration_ms: 600_000,
            reconcile_ttl_ms: 600_000,
            claim_ttl_ms: 0,
            question_ttl_ms: 0,
        }),
        budget: Some(Budget { cap_micros: 100_000_000, hold_micros: 100_000_000, ..Budget::default() }),
        models: providers.iter().map(model).collect(),
        pricing: Some(Pricing { models: vec![price; providers.len()], ..Pricing::default() }),
        prompt: Some(Prompt {
            messages: vec![PromptMessage { parts, ..PromptMessage::default() }],
            ..Prompt::default()
        }),
        ..Admitted::default()
    }
}

pub fn new_key() -> RunKey {
    RunKey::new(TENANT, Uuid::now_v7())
}

pub async fn admit(log: &Log, terms: Admitted) -> RunKey {
    let mut history = History::new(new_key());
    let decision = history.chain.admit("request", terms, &[], now_ms()).unwrap();
    log.append(&mut history, decision).await.unwrap();
    history.chain.key
}

/// Commits the inputs together.
pub async fn decide(log: &Log, key: &RunKey, inputs: &[Input]) -> Run {
    let mut history = log.load(key).await.unwrap();
    let decide = |chain: &Chain| Ok::<_, praxa_journal::Error>(chain.decide(inputs, now_ms()).unwrap());
    log.update(&mut history, decide).await.unwrap();
    history.chain.run.unwrap()
}

pub fn start_model() -> [Input; 2] {
    [Input::Claim { token: 1 }, Input::StartModel { setting_hash: String::new(), extra_size: Default::default() }]
}

pub fn reply(output_tokens: u64, calls: Vec<Proposal>) -> Input {
    let tokens = ReportedTokens { input: Some(0), output: Some(output_tokens), ..ReportedTokens::default() };
    Input::ModelReplied(ModelReply { calls, tokens, ..ModelReply::default() })
}

/// Leaves a new run with one refund that has been ruled on.
pub async fn propose_refund(log: &Log, amount: u32, tier: Tier, verdict: Verdict) -> Run {
    let key = admit(log, terms("refund", &["main"])).await;
    let refund = Proposal {
        tool: "shop.refund".to_owned(),
        arguments_json: json!({"amount": amount}).to_string(),
        ..Proposal::default()
    };
    let rule = Input::Rule { call_id: "call00001".to_owned(), verdict: Verdict { tier: tier.into(), ..verdict } };
    decide(log, &key, &[&start_model()[..], &[reply(1, vec![refund]), rule]].concat()).await
}

pub async fn until(log: &Log, key: &RunKey, holds: impl Fn(&Run) -> bool) -> Run {
    eventually("the run", async || log.load(key).await.unwrap().chain.run.filter(&holds)).await
}

/// The ended run and its public events.
pub async fn ended(log: &Log, key: &RunKey) -> (Run, Vec<Value>) {
    let run = until(log, key, |run| run.finished.is_some()).await;
    let tail = log.read_after(key, 0).await.unwrap();
    let events: Vec<_> = tail.commits().flat_map(public_events).map(|event| json!(event)).collect();
    crate::api::check_stream(&events);
    (run, events)
}
