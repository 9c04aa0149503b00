use std::mem::take;

use praxa_run::{ModelFault, ReportedTokens, events::FinishReason};
use serde_json::{Map, Value, json};

use crate::{
    fault,
    openai::Content,
    reply::{Decoder, Meter, Part, PartialCall, check_call_count, split_input},
};

/// Deltas are only for showing and counting. The reply is read from its whole items.
#[derive(Default)]
pub(crate) struct Frames {
    shown: Content,
    has_deltas: bool,
    calls_begun: usize,
    items: Vec<Value>,
    finish_reason: Option<FinishReason>,
}

impl Decoder for Frames {
    fn take(&mut self, mut frame: Value, _json: &str, meter: &mut Meter) -> Result<(), ModelFault> {
        let delta = frame["delta"].as_str().unwrap_or_default();
        match frame["type"].as_str().unwrap_or_default() {
            _ if frame["error"].is_object() => return Err(fault::of_frame(&frame["error"])),
            "error" => return Err(fault::of_frame(&frame)),
            "response.output_text.delta" | "response.refusal.delta" => {
                self.has_deltas = true;
                self.shown.take(delta, meter);
            }
            "response.reasoning_text.delta" | "response.reasoning_summary_text.delta" => meter.reasoning(delta),
            "response.function_call_arguments.delta" => meter.hidden(delta),
            "response.output_item.added" if frame["item"]["type"] == "reasoning" => meter.reasoning(""),
            "response.output_item.added" if frame["item"]["type"] == "function_call" => {
                self.calls_begun += 1;
                check_call_count(self.calls_begun)?;
            }
            "response.output_item.done" => self.items.push(frame["item"].take()),
            "response.completed" | "response.incomplete" | "response.failed" => {
                self.end(frame["response"].take(), meter)?
            }
            "" if frame["object"] == "response" => self.end(frame, meter)?,
            _ => {}
        }
        Ok(())
    }

    fn finish(&mut self) -> (Vec<Part>, Option<FinishReason>) {
        let is_whole = self.finish_reason.is_some() && !self.items.is_empty();
        let mut parts = match is_whole {
            true => take(&mut self.items).into_iter().flat_map(parts_of).collect(),
            false => vec![Part::Text(take(&mut self.shown).into_text())],
        };
        if parts.iter().filter(|part| matches!(part, Part::Call(_))).count() < self.calls_begun {
            // One never ended, and a call without a name makes the reply a fault.
            parts.push(Part::Call(PartialCall::default()));
        }
        (parts, self.finish_reason)
    }
}

impl Frames {
    fn end(&mut self, mut response: Value, meter: &mut Meter) -> Result<(), ModelFault> {
        read_usage(&response["usage"], &mut meter.tokens);
        if response["status"] == "failed" || response["error"].is_object() {
            return Err(fault::of_frame(&response["error"]));
        }
        if let Value::Array(items) = response["output"].take()
            && items.len() >= self.items.len()
        {
            self.items = items;
        }
        check_call_count(self.items.iter().filter(|item| item["type"] == "function_call").count())?;
        if !self.has_deltas {
            self.items.iter().for_each(|item| self.shown.take(&text_of(item), meter));
        }
        self.shown.flush(meter);
        let mut pieces = self.items.iter().filter_map(|item| item["content"].as_array()).flatten();
        self.finish_reason = Some(match response["incomplete_details"]["reason"].as_str() {
            Some("content_filter") => FinishReason::ContentFilter,
            _ if response["status"] == "incomplete" => FinishReason::Length,
            _ if pieces.any(|piece| piece["type"] == "refusal") => FinishReason::ContentFilter,
            _ => FinishReason::Stop,
        });
        meter.ended = true;
        Ok(())
    }
}

fn parts_of(item: Value) -> Vec<Part> {
    let member = |name: &str| item[name].as_str().unwrap_or_default().to_owned();
    let some = |names: &[&str]| {
        let given = names.iter().filter(|name| !item[**name].is_null());
        Map::from_iter(given.map(|name| ((*name).to_owned(), item[*name].clone())))
    };
    match member("type").as_str() {
        "message" => {
            let mut content = Content::default();
            content.take(&text_of(&item), &mut Meter::default());
            let mut opening = Value::from(some(&["type", "id", "phase"]));
            (opening["role"], opening["status"]) = (json!("assistant"), json!("completed"));
            let opening = item["id"].is_string().then_some(Part::Native(opening));
            opening.into_iter().chain([Part::Text(content.into_text())]).collect()
        }
        "function_call" if item["status"] == "incomplete" || !item["arguments"].is_string() => {
            vec![Part::Call(PartialCall::default())]
        }
        "function_call" => {
            let (id, name, arguments) = (member("call_id"), member("name"), member("arguments"));
            vec![Part::Call(PartialCall { id, name, arguments, native: some(&["id"]), inexact: None })]
        }
        // With neither, the item is only an id, of something that the provider has not stored.
        "reasoning" if member("encrypted_content").is_empty() && item["content"][0].is_null() => Vec::new(),
        "reasoning" => vec![Part::Native(some(&["type", "id", "summary", "content", "encrypted_content"]).into())],
        _ => Vec::new(),
    }
}

fn text_of(item: &Value) -> String {
    let pieces = item["content"].as_array().into_iter().flatten().filter(|_| item["type"] == "message");
    pieces.filter_map(|piece| piece["text"].as_str().or(piece["refusal"].as_str())).collect()
}

/// `input_tokens` includes the cached ones.
fn read_usage(usage: &Value, tokens: &mut ReportedTokens) {
    let details = &usage["input_tokens_details"];
    if let Some(input) = usage["input_tokens"].as_u64().filter(|input| *input > 0) {
        *tokens = split_input(input, details["cached_tokens"].as_u64(), details["cache_write_tokens"].as_u64());
        tokens.output = usage["output_tokens"].as_u64();
    }
}
