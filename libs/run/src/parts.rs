//! Where each field of each event is stored. An event or a field that is not listed here does not compile.
//!
//! - `facts` stay in the record for ever.
//! - `content` is what people, models and tools wrote. It can be erased.
//! - `internal` is what only the operator may see.
//! - `nested` is a message whose own fields are listed.

use std::mem;

use crate::events::{event::Kind, *};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Part {
    Content,
    Internal,
}

trait Split: Sized {
    /// Moves the part's fields into an otherwise empty message. `None` if the message has no such fields.
    fn take(&mut self, part: Part) -> Option<Self>;
}

macro_rules! fields {
    ($($message:ident {
        $(facts: $($fact:ident)+;)? $(content: $($content:ident)+;)? $(internal: $($internal:ident)+;)? $(nested: $nested:ident;)?
    })+) => {$(
        impl Split for $message {
            #[allow(unused_mut, unused_variables, reason = "some messages are all facts")]
            fn take(&mut self, part: Part) -> Option<Self> {
                let Self { $($($fact: _,)+)? $($($content,)+)? $($($internal,)+)? $($nested,)? } = self;
                let mut taken: Option<Self> = None;
                $(if part == Part::Content {
                    $(taken.get_or_insert_default().$content = mem::take($content);)+
                })?
                $(if part == Part::Internal {
                    $(taken.get_or_insert_default().$internal = mem::take($internal);)+
                })?
                $(if let Some(within) = $nested.as_mut().and_then(|within| within.take(part)) {
                    taken.get_or_insert_default().$nested = Some(within);
                })?
                taken
            }
        }
    )+};
}

macro_rules! events {
    ($(format $format:literal { $($event:ident $fields:tt)+ })+) => {
        fields! { $($($event $fields)+)+ }

        pub(crate) fn take(event: &mut Kind, part: Part) -> Option<Kind> {
            match event {
                $($(Kind::$event(event) => event.take(part).map(|taken| Kind::$event(taken.into())),)+)+
            }
        }

        /// The lowest format whose readers understand the event.
        pub(crate) fn format(event: &Kind) -> u32 {
            match event {
                _ if has_field_of_format_2(event) => 2,
                $($(Kind::$event(_))|+ => $format,)+
            }
        }
    };
}

fields! {
    Verdict { facts: tier rule policy_version grant_id approvers ttl_ms approvals; content: error notices excluded; }
}

events! {
    format 1 {
        Admitted {
            facts: mode subject api_key_id request_hash user_id conversation_id organization_id traceparent limits tools
                policy_version risk_ceiling approval_mode hold_id budget models webhook_ids confined memory agent_id
                agent_version parent own_tool_servers output_mode schema_id proposer previous_run_id reported_calls is_from_mcp
                labels asks_questions steerers issuer key_uses_connections budget_ids batch_id schedule_id fork embedder indexes;
            content: prompt recording;
            internal: pricing;
        }
        HoldFenced { facts: hold_id; }
        Claimed { internal: token; }
        Queued {}
        Parked { facts: for_children; }
        Woken {}
        Warned { facts: code; content: message; }
        UsageTotalled { facts: input_tokens output_tokens model_calls tool_calls billed_micros; }
        StopRequested { nested: ending; }
        Finished { facts: outcome cancelled_by finish_reason code retryable; content: message; }

        ModelStarted { facts: position model max_output_tokens cut_by_budget estimated_input_tokens input_size judges setting_hash; }
        ModelStreamed { facts: estimated_output_tokens reported_input shown_at_ms reserved is_filler; content: text; }
        ReasoningBegan {}
        ModelEnded {
            facts: model result finish_reason tokens estimated billed_micros judges forgot_reasoning;
            content: blocks sent;
            internal: counted_micros excess_micros;
        }
        RetryScheduled { facts: attempt position delay_ms judges postpones; content: reason; }

        CallProposed { facts: call_id tool traits amends; content: arguments_json summary; }
        CallRuled { facts: call_id digest; nested: verdict; }
        ApprovalRequested { facts: call_id digest expires_at_ms; content: summary; }
        ApprovalDecided { facts: call_id approved approver carrier awaits_more; content: reason; }
        CallStarted { facts: call_id tool send_by_ms timeout_ms billed_micros labels; }
        CallInterrupted { facts: call_id unsent; }
        CallDoubted { facts: call_id expires_at_ms; content: message; }
        CallReconciled { facts: call_id happened reconciler; }
        CallCompleted { facts: call_id; content: result_json whole_text; }
        CallFailed { facts: call_id code retryable refunded_micros; content: message; }

        MemoryRead { facts: scope count; content: recalled; }
        MemoryWritten { facts: scope memory_id; }
        RecallEnded {}
        ContextShortened { facts: dropped_messages dropped_steps shortened_steps latest_result_bytes; }

        Answered { facts: to_be_judged; content: value_json; }
        Judged { facts: model met; content: reasons; }
        CorrectionAsked { facts: attempt; content: text; }
        OutputGiven { facts: schema_id; content: value_json; }
        ComponentShown { content: component_json; }

        ChildSpawned { facts: call_id run_id agent_id allowance; }
        ChildAsked {
            facts: call_id path run_id tool digest expires_at_ms quiet_at_ms attempt is_question;
            content: arguments_json summary verdict question;
        }
        ChildReported { facts: call_id sequence waiting_paths; }
        ChildEnded { facts: call_id outcome usage estimated log_head labels steerers; internal: counted_micros; }
    }
    format 2 {
        CallOffered { facts: call_id tool expires_at_ms timeout_ms; }
        CallClaimed { facts: call_id subject claim_hash; }
        CallReported { facts: call_id finding; }
        CallAmended { facts: call_id by; content: groups reason; }
        CallExtended { facts: call_id attempt until_ms; }
        TaskWatched { facts: call_id watched_until_ms deadline_ms; content: task_id; }
        Embedded { facts: tokens estimated billed_micros; }
        TaskEnded { facts: call_id; }
        CallReplayed { facts: call_id tool diverges labels; content: remarks; }

        InputRequested { facts: call_id; content: questions state; }
        QuestionAsked { facts: call_id question_id tool expires_at_ms is_live; content: question; }
        QuestionAnswered { facts: call_id by key_hash is_declined; content: text form_json; }
        MessageReceived { facts: by key_hash; content: text; }
    }
}

/// A reader of format 1 would skip these fields, and run the run without them.
fn has_field_of_format_2(event: &Kind) -> bool {
    match event {
        Kind::Admitted(terms) => needs_format_2(terms),
        Kind::CallRuled(ruled) => ruled.verdict.as_ref().is_some_and(|verdict| verdict.approvals > 1),
        Kind::CallProposed(call) => crate::Executor::of(call) == crate::Executor::Library,
        Kind::ModelStreamed(streamed) => streamed.reserved > 0,
        Kind::ChildAsked(asked) => asked.is_question,
        Kind::ChildEnded(ended) => !ended.steerers.is_empty(),
        _ => false,
    }
}

fn needs_format_2(terms: &Admitted) -> bool {
    let mut parts = terms.prompt.iter().flat_map(|prompt| &prompt.messages).flat_map(|message| &message.parts);
    terms.proposer() != Proposer::Unspecified
        || !terms.previous_run_id.is_empty()
        || !terms.steerers.is_empty()
        || !terms.budget_ids.is_empty()
        || terms.fork.is_some()
        || !terms.batch_id.is_empty()
        || !terms.schedule_id.is_empty()
        || terms.pricing.as_ref().is_some_and(|pricing| !pricing.tiers.is_empty())
        || terms.limits.is_some_and(|limits| limits.question_ttl_ms > 0)
        || crate::functions::has_any(terms)
        || crate::library::all_collections(terms).next().is_some()
        || parts.any(|part| match &part.kind {
            Some(prompt_part::Kind::File(file)) => {
                file.delivery() != Delivery::Unspecified || file.has_text && file.form() == FileForm::Text
            }
            other => !matches!(other, Some(prompt_part::Kind::Text(_))),
        })
}
