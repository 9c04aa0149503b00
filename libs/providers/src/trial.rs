//! A small real exchange with a model, as a run would have it: a tool call, its result, and an answer.

use praxa_config::ModelConfig;
use praxa_run::{
    ModelFault, ReportedTokens,
    events::{Tokens, block},
};
use serde_json::{json, value::to_raw_value};

use crate::{AssistantPart, Message, PastCall, Provider, Reply, ToolResult, ToolSpec, UserPart};

/// Room for a model that reasons first.
const MAX_OUTPUT_TOKENS: u64 = 2048;
const TASK: &str = "Look up order 7.";

#[derive(Default)]
pub struct Trial {
    /// Of each call.
    pub tokens: Vec<Tokens>,
    /// What would stop a run.
    pub fault: Option<String>,
    pub remarks: Vec<String>,
}

impl Provider {
    pub async fn try_model(&self, model: &ModelConfig) -> Trial {
        let mut trial = Trial::default();
        trial.fault = self.converse(model, &mut trial).await.err();
        trial.remarks.dedup();
        trial
    }

    async fn converse(&self, model: &ModelConfig, trial: &mut Trial) -> Result<(), String> {
        self.check_credentials().await.map_err(|cause| format!("Its credentials cannot be had: {cause}"))?;
        let task = || Message::User(vec![UserPart::Text(TASK.to_owned())]);
        let first = self.step(model, vec![task()], trial).await?;
        if first.calls.is_empty() {
            return Err(
                "It answered without calling the tool. For a small model, set require_first_tool_call.".to_owned()
            );
        }
        let (mut parts, mut results, mut calls) = (Vec::new(), Vec::new(), first.calls.into_iter());
        for block in first.blocks.into_iter().filter_map(|block| block.kind) {
            parts.push(match block {
                block::Kind::Text(text) => AssistantPart::Text(text),
                block::Kind::NativeJson(json) => AssistantPart::Native(serde_json::from_str(&json).unwrap_or_default()),
                block::Kind::Call(call) => {
                    let id = Some(call.provider_call_id).filter(|id| !id.is_empty());
                    let (id, text) = (id.unwrap_or(format!("call{:05}", results.len())), "One kettle.".to_owned());
                    results.push(ToolResult { call_id: id.clone(), text, images: Vec::new(), is_error: false });
                    let arguments_json = calls.next().map(|call| call.arguments.to_string()).unwrap_or_default();
                    let native = serde_json::from_str(&call.native_json).ok();
                    AssistantPart::Call(PastCall { id, name: call.name, arguments_json, native })
                }
            });
        }
        let second = self.step(model, vec![task(), Message::Assistant(parts), Message::Results(results)], trial).await;
        let second = second.map_err(|cause| format!("Its second step failed. {cause}"))?;
        if second.sent.without_reasoning {
            trial.remarks.push("It refused its own reasoning from the first step, and answered without it.".to_owned());
        }
        let is_empty = second.calls.is_empty() && praxa_run::text_of(&second.blocks).trim().is_empty();
        if is_empty { Err("Its answer to the tool's result is empty.".to_owned()) } else { Ok(()) }
    }

    async fn step(&self, model: &ModelConfig, messages: Vec<Message>, trial: &mut Trial) -> Result<Reply, String> {
        let schema = json!({"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]});
        let mut request = self.request(&model.name, Some(model));
        request.require_tool_call = model.require_first_tool_call && messages.len() == 1;
        (request.messages, request.max_output_tokens) =
            (messages, model.max_output_tokens.get().min(MAX_OUTPUT_TOKENS));
        request.tools = vec![ToolSpec {
            name: "look_up_order".to_owned(),
            description: "Says what is in an order.".to_owned(),
            schema: to_raw_value(&schema).expect("it is JSON").into(),
        }];
        let outcome = self.call(request, drop).await;
        let reported = outcome.as_ref().map_or_else(|fault| fault.tokens, |reply| Some(reply.tokens));
        if let Some(ReportedTokens { input, output, cache_read, cache_write }) = reported {
            trial.tokens.push(Tokens {
                input: input.unwrap_or(0),
                output: output.unwrap_or(0),
                cache_read,
                cache_write,
            });
            if outcome.is_ok() && input.and(output).is_none() {
                trial.remarks.push("It does not say what a call used, so runs are billed by estimate.".to_owned());
            }
        }
        outcome.map_err(|ModelFault { message, .. }| message)
    }
}
