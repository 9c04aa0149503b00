use std::mem::take;

use praxa_run::{ModelFault, ReportedTokens, events::FinishReason};
use serde_json::{Map, Value};

use super::content::Content;
use crate::{
    fault,
    reply::{Decoder, Meter, Part, PartialCall, check_call_count, split_input},
};

#[derive(Default)]
pub(crate) struct Frames {
    text: Content,
    is_refusal: bool,
    /// Members of the assistant message that the server wants back, such as `reasoning_content`.
    native: Map<String, Value>,
    calls: Vec<(Option<u64>, PartialCall)>,
    finish_reason: Option<FinishReason>,
}

impl Decoder for Frames {
    fn take(&mut self, frame: Value, json: &str, meter: &mut Meter) -> Result<(), ModelFault> {
        if let Some(usage) = [&frame["usage"], &frame["x_groq"]["usage"]].into_iter().find(|usage| usage.is_object()) {
            read_usage(usage, &mut meter.tokens);
        }
        let choice = &frame["choices"][0];
        if let Some(error) = [&frame["error"], &choice["error"]].into_iter().find(|error| !error.is_null()) {
            return Err(fault::of_frame(error));
        }
        let delta = choice.get("delta").unwrap_or(&choice["message"]);
        self.take_reasoning(delta, meter);
        let pieces = delta["content"].as_array().into_iter().flatten().map(|piece| &piece["text"]);
        for text in [&delta["content"], &delta["refusal"]].into_iter().chain(pieces).filter_map(Value::as_str) {
            self.text.take(text, meter);
        }
        self.is_refusal |= delta["refusal"].as_str().is_some_and(|text| !text.is_empty());
        for fragment in delta["tool_calls"].as_array().into_iter().flatten() {
            self.take_call_fragment(fragment, json, meter);
            check_call_count(self.calls.len())?;
        }
        self.finish_reason = match choice["finish_reason"].as_str() {
            None | Some("") => self.finish_reason,
            Some("stop") if self.is_refusal => Some(FinishReason::ContentFilter),
            Some("stop") => Some(FinishReason::Stop),
            Some("length") => Some(FinishReason::Length),
            Some("content_filter") => Some(FinishReason::ContentFilter),
            Some("error") => return Err(fault::passing("The provider ended the reply with an error.")),
            Some(_) => Some(FinishReason::Unspecified),
        };
        if self.finish_reason.is_some() {
            self.text.flush(meter);
        }
        Ok(())
    }

    fn finish(&mut self) -> (Vec<Part>, Option<FinishReason>) {
        let native = (!self.native.is_empty()).then(|| Part::Native(take(&mut self.native).into()));
        let calls = take(&mut self.calls).into_iter().map(|(_, call)| Part::Call(call));
        (
            native.into_iter().chain([Part::Text(take(&mut self.text).into_text())]).chain(calls).collect(),
            self.finish_reason,
        )
    }
}

impl Frames {
    fn take_reasoning(&mut self, delta: &Value, meter: &mut Meter) {
        let fragment =
            |name: &'static str| delta[name].as_str().filter(|text| !text.is_empty()).map(|text| (name, text));
        if let Some((name, text)) = fragment("reasoning_content").or_else(|| fragment("reasoning")) {
            meter.reasoning(text);
            if let Value::String(gathered) = self.native.entry(name).or_insert_with(|| "".into()) {
                gathered.push_str(text);
            }
        }
        if let Some(details) = delta["reasoning_details"].as_array().filter(|details| !details.is_empty())
            && let Value::Array(gathered) =
                self.native.entry("reasoning_details").or_insert_with(|| Value::Array(Vec::new()))
        {
            gathered.extend(details.iter().cloned());
        }
        if let Some(extra) = delta.get("extra_content").filter(|extra| extra.is_object()) {
            // Gemini signs a call in a delta that follows it.
            let owner = self.calls.last_mut().map_or(&mut self.native, |(_, call)| &mut call.native);
            owner.insert("extra_content".to_owned(), extra.clone());
        }
    }

    /// Servers leave out the index, reuse it, or send empty ids, so each only narrows down which call is meant.
    fn take_call_fragment(&mut self, fragment: &Value, json: &str, meter: &mut Meter) {
        let (index, function) = (fragment["index"].as_u64(), &fragment["function"]);
        let (id, name) = (fragment["id"].as_str().unwrap_or_default(), function["name"].as_str().unwrap_or_default());
        let at_index = |known: &Option<u64>| index.is_none() || known.is_none() || *known == index;
        let by_id = self.calls.iter().rposition(|(known, call)| at_index(known) && !id.is_empty() && call.id == id);
        let latest = self.calls.iter().rposition(|(known, _)| at_index(known));
        let continued = by_id.or(latest.filter(|latest| {
            let call = &self.calls[*latest].1;
            let has_new_id = !id.is_empty() && !call.id.is_empty();
            let opens = !name.is_empty() && !call.name.is_empty() && (has_new_id || index.is_none());
            !(opens || has_new_id && index.is_none())
        }));
        let position = continued.unwrap_or_else(|| {
            self.calls.push((index, PartialCall::default()));
            self.calls.len() - 1
        });

        let call = &mut self.calls[position].1;
        for (known, sent) in [(&mut call.id, id), (&mut call.name, name)] {
            if known.is_empty() {
                known.push_str(sent);
                meter.hidden(sent);
            }
        }
        let arguments = match &function["arguments"] {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            whole => {
                call.inexact = praxa_json::refuse_inexact(json.as_bytes()).err();
                whole.to_string()
            }
        };
        meter.hidden(&arguments);
        call.arguments.push_str(&arguments);
        if let Some(extra) = fragment.get("extra_content").filter(|extra| extra.is_object()) {
            call.native.insert("extra_content".to_owned(), extra.clone());
        }
    }
}

/// `prompt_tokens` includes the cached ones. Gemini counts thinking in the total and nowhere else.
fn read_usage(usage: &Value, tokens: &mut ReportedTokens) {
    let Some(prompt) = usage["prompt_tokens"].as_u64().filter(|prompt| *prompt > 0 || usage["completion_tokens"] != 0)
    else {
        tokens.output = usage["completion_tokens"].as_u64().filter(|output| *output > 0).or(tokens.output);
        return;
    };
    let details = &usage["prompt_tokens_details"];
    let cached = details["cached_tokens"].as_u64().or(usage["prompt_cache_hit_tokens"].as_u64());
    *tokens = split_input(prompt, cached, details["cache_write_tokens"].as_u64());
    let beyond_prompt = usage["total_tokens"].as_u64().map(|total| total.saturating_sub(prompt));
    tokens.output = usage["completion_tokens"].as_u64().max(beyond_prompt);
}
