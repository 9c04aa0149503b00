//! Linking the runs of one client's loop. The ids that we give a client name their run, and it sends them back.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use praxa_contract::Problem;
use praxa_json::sha256_hex;
use praxa_proto::api::Caller;
use praxa_run::{
    Call, CallState, Run, RunKey, Step,
    events::{EarlierCall, Native, PromptCall, PromptMessage, PromptResult, ReportedCall, block, prompt_part::Kind},
    functions,
};
use praxa_service::Result;
use uuid::Uuid;

use super::messages::{calls_in, part, results_in};
use crate::{
    Gateway,
    admission::{Submission, prompt::text_part},
};

const MAX_EARLIER_CALLS: usize = 4096;

/// At most 40 characters, which is all that OpenAI's own models take.
pub fn call_id(run: Uuid, own_id: &str) -> String {
    let number: u32 = own_id.trim_start_matches("call").parse().unwrap_or(0);
    format!("px{}_{number:x}", run.simple())
}

/// The run that a call's, an item's or a response's id names, if it is one of ours.
pub fn run_named_by(id: &str) -> Option<Uuid> {
    let rest = ["px", "fc_px", "msg_px", "resp_"].into_iter().find_map(|prefix| id.strip_prefix(prefix))?;
    rest.split('_').next().filter(|digits| digits.len() == 32)?.parse().ok()
}

/// A request's tie to the run before it.
#[derive(Default)]
pub struct Link {
    pub previous: Option<Run>,
    /// The request has only what is new, so the earlier messages come from that run.
    pub brings_history: bool,
    /// The request names a run that is another's, or erased.
    is_broken: bool,
}

impl Gateway {
    pub async fn link(&self, caller: &Caller, named: Option<Uuid>) -> Result<Link> {
        let Some(run) = named else { return Ok(Link::default()) };
        let history = self.log.load(&RunKey::new(&caller.tenant_id, run)).await?;
        // This route's scope reads no runs, and a link would let a model read one out.
        let previous = history.chain.run.filter(|run| run.terms.subject == caller.subject && !history.is_erased);
        Ok(Link { is_broken: previous.is_none(), previous, brings_history: false })
    }
}

fn prompt_call(run: &Run, call: &Call, native_json: &str, model: &str) -> PromptCall {
    let tool = &call.proposed.tool;
    PromptCall {
        id: call_id(run.key.run, call.id()),
        name: tool.strip_prefix(functions::PREFIX).unwrap_or(tool).to_owned(),
        arguments_json: call.proposed.arguments_json.clone(),
        native: (!native_json.is_empty()).then(|| Native { model: model.to_owned(), json: native_json.to_owned() }),
    }
}

pub fn handed_over(run: &Run) -> impl Iterator<Item = PromptCall> {
    run.calls().filter(|call| call.state == CallState::HandedOver).map(|call| prompt_call(run, call, "", ""))
}

pub fn answer_of(run: &Run) -> String {
    run.value.as_deref().map_or_else(|| run.text(), str::to_owned)
}

fn calls_of(run: &Run, (number, step): (u32, &Arc<Step>), anchor: &str) -> Vec<EarlierCall> {
    let model = step.author.id.as_str();
    let (mut written, mut natives) = (Vec::new(), Vec::new());
    for block in step.blocks.iter().filter_map(|block| block.kind.as_ref()) {
        match block {
            block::Kind::Call(call) => written.push(call.native_json.as_str()),
            block::Kind::NativeJson(json) => natives.push(Native { model: model.to_owned(), json: json.clone() }),
            block::Kind::Text(_) => {}
        }
    }
    let earlier = step.calls.iter().enumerate().map(|(position, call)| EarlierCall {
        call: Some(prompt_call(run, call, written.get(position).copied().unwrap_or_default(), model)),
        step: number,
        natives: std::mem::take(&mut natives),
        tool: call.proposed.tool.clone(),
        refusal: call.answer().filter(|(_, is_error)| *is_error).map(|(message, _)| message.to_owned()),
        anchor: anchor.to_owned(),
    });
    earlier.collect()
}

impl Link {
    pub fn conversation_id(&self) -> Option<String> {
        self.previous.as_ref().map(|run| run.terms.conversation_id.clone()).filter(|id| !id.is_empty())
    }

    /// Call it before the request's own messages are added.
    pub fn take_history(&self, submission: &mut Submission) {
        let Some(run) = self.previous.as_ref().filter(|_| self.brings_history) else { return };
        let mut messages = run.prompt().messages.clone();
        let files =
            messages.iter().flat_map(|message| &message.parts).filter(|part| matches!(part.kind, Some(Kind::File(_))));
        submission.file_paths.extend(files.map(|_| "previous_response_id".to_owned()));
        let text = Some(answer_of(run)).filter(|text| !text.is_empty()).map(text_part);
        let parts: Vec<_> = text.into_iter().chain(handed_over(run).map(|call| part(Kind::Call(call)))).collect();
        messages.extend((!parts.is_empty()).then(|| PromptMessage {
            from_assistant: true,
            parts,
            run_id: run.key.run.to_string(),
        }));
        let prompt = submission.terms.prompt.get_or_insert_default();
        (prompt.messages, prompt.instructions) = (messages, run.prompt().lasting_instructions.clone());
    }

    /// Gives the new run the chain's calls, and notes the results that its request reports.
    pub fn continue_in(self, submission: &mut Submission) -> Result<(), Problem> {
        if self.is_broken {
            submission.warn(
                "chain_broken",
                "The messages name an earlier run that is erased, or not this subject's, so its calls are not counted.",
            );
        }
        let Some(run) = self.previous else { return Ok(()) };
        let (terms, anchor) = (&mut submission.terms, handed_over(&run).next().map(|call| call.id).unwrap_or_default());
        let prompt = terms.prompt.get_or_insert_default();
        prompt.earlier_calls.clone_from(&run.prompt().earlier_calls);
        prompt.earlier_calls.extend((0..).zip(&run.steps).flat_map(|step| calls_of(&run, step, &anchor)));
        if prompt.earlier_calls.len() > MAX_EARLIER_CALLS {
            let detail = format!("The conversation has made more than {MAX_EARLIER_CALLS} calls. Start a new one.");
            return Err(Problem::invalid(detail).with_status(413));
        }
        let latest = prompt.messages.iter().rev().take_while(|message| !message.from_assistant).flat_map(results_in);
        let results: HashMap<_, _> = latest.map(|result| (&result.call_id, &result.text)).collect();
        let reported = run.calls().filter(|call| call.state == CallState::HandedOver).filter_map(|call| {
            Some(ReportedCall {
                result_hash: sha256_hex(results.get(&call_id(run.key.run, call.id()))?),
                run_id: run.key.run.to_string(),
                call_id: call.id().to_owned(),
                tool: call.proposed.tool.clone(),
                digest: call.digest.clone(),
            })
        });
        (terms.reported_calls, terms.previous_run_id) = (reported.collect(), run.key.run.to_string());
        prompt.messages = with_hidden(std::mem::take(&mut prompt.messages), &prompt.earlier_calls);
        Ok(())
    }
}

/// Puts back what the client never saw of each reply: the calls that were refused, lest the model ask for them again,
/// and the blocks that its provider wants back.
fn with_hidden(messages: Vec<PromptMessage>, earlier_calls: &[EarlierCall]) -> Vec<PromptMessage> {
    let runs = earlier_calls.chunk_by(|one, other| one.anchor == other.anchor);
    let mut by_anchor: HashMap<_, _> = runs.map(|calls| (calls[0].anchor.as_str(), calls)).collect();
    let shown: HashSet<_> = messages.iter().flat_map(calls_in).map(|call| call.id.clone()).collect();
    let (mut restored, mut messages) = (Vec::new(), messages.into_iter());
    while let Some(reply) = messages.next() {
        let Some(calls) = calls_in(&reply).find_map(|call| by_anchor.remove(&*call.id)) else {
            restored.push(reply);
            continue;
        };
        let mut steps = calls.chunk_by(|one, other| one.step == other.step);
        let last = steps.next_back().unwrap_or_default();
        for step in
            steps.filter(|step| step.iter().flat_map(|earlier| &earlier.call).all(|call| !shown.contains(&call.id)))
        {
            let empty = |from_assistant| PromptMessage { from_assistant, ..PromptMessage::default() };
            restored.extend(whole_step([empty(true), empty(false)], step, &shown));
        }
        restored.extend(whole_step([reply, messages.next().unwrap_or_default()], last, &shown));
    }
    restored
}

/// A reply and its results, with the calls as the model made them.
fn whole_step(
    [mut reply, mut results]: [PromptMessage; 2],
    step: &[EarlierCall],
    shown: &HashSet<String>,
) -> [PromptMessage; 2] {
    let (mut calls, own) = (Vec::new(), HashSet::<String>::from_iter(calls_in(&reply).map(|call| call.id.clone())));
    for (call, refusal) in step.iter().filter_map(|earlier| Some((earlier.call.as_ref()?, &earlier.refusal))) {
        if let Some(text) = refusal.clone().filter(|_| !shown.contains(&call.id)) {
            results.parts.push(part(Kind::Result(PromptResult { call_id: call.id.clone(), text, is_error: true })));
        } else if !own.contains(&call.id) {
            continue;
        }
        calls.push(call);
    }
    reply.parts.retain(|part| match &part.kind {
        Some(Kind::Call(own)) => calls.iter().all(|call| call.id != own.id),
        kind => !matches!(kind, Some(Kind::Native(_))),
    });
    reply
        .parts
        .splice(..0, step.iter().flat_map(|earlier| &earlier.natives).map(|native| part(Kind::Native(native.clone()))));
    reply.parts.extend(calls.into_iter().map(|call| part(Kind::Call(call.clone()))));
    [reply, results]
}
