//! What a condition can see of a call.

use std::{
    cell::{Cell, OnceCell},
    collections::HashMap,
    sync::{Arc, LazyLock},
};

use cel::{Context, Env, Value};
use praxa_contract::{stored_json, timestamp};
use praxa_run::{Call, CallState, Run};
use serde_json::{Value as Json, json};

/// Building it costs more than deciding most calls.
pub(crate) static STANDARD_LIBRARY: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(Env::stdlib()));

pub(crate) const VARIABLES: [&str; 6] = ["args", "tool", "subject", "context", "now", "run"];

/// A call as it stood when it was proposed, so that a simulation months later sees what the policy saw.
pub struct Facts<'a> {
    pub(crate) run: &'a Run,
    pub(crate) call: &'a Call,
    pub(crate) now_ms: i64,
    /// What all the conditions of one decision have cost so far.
    pub(crate) steps_taken: Cell<u64>,
    variables: OnceCell<(Context<'static, 'static>, Longest)>,
}

/// The largest values that a condition could meet.
#[derive(Clone, Copy, Default)]
pub(crate) struct Longest {
    pub collection: u64,
    pub text_bytes: u64,
}

impl<'a> Facts<'a> {
    pub fn new(run: &'a Run, call: &'a Call, now_ms: i64) -> Self {
        Self { run, call, now_ms, steps_taken: Cell::new(0), variables: OnceCell::new() }
    }

    pub(crate) fn variables(&self) -> (&Context<'static, 'static>, Longest) {
        let (context, longest) = self.variables.get_or_init(|| {
            let request_context = self.run.terms.prompt.as_ref().map(|prompt| stored_json(&prompt.context_json));
            let (mut context, longest) = context_of([
                ("args", stored_json(&self.call.proposed.arguments_json)),
                ("tool", self.tool()),
                ("subject", json!(self.run.terms.subject)),
                ("context", request_context.filter(Json::is_object).unwrap_or_else(|| json!({}))),
                ("run", self.run_so_far()),
            ]);
            context.add_variable_from_value("now", Value::Timestamp(timestamp(self.now_ms).fixed_offset()));
            (context, longest)
        });
        (context, *longest)
    }

    fn tool(&self) -> Json {
        let (name, traits) = (&self.call.proposed.tool, self.call.proposed.traits.clone().unwrap_or_default());
        json!({
            "name": name,
            "server": name.split('.').next(),
            "readOnly": traits.read_only,
            "idempotent": traits.idempotent,
            "labels": traits.labels,
            "annotations": traits.annotations,
        })
    }

    /// Earlier calls of the same reply are listed too, so a limit cannot be dodged by making the calls at once.
    fn run_so_far(&self) -> Json {
        let earlier = self.run.prompt().earlier_calls.iter().map(|earlier| {
            let arguments = earlier.call.as_ref().map(|call| stored_json(&call.arguments_json));
            let status = if earlier.refusal.is_some() { "failed" } else { "completed" };
            json!({"tool": earlier.tool, "args": arguments, "status": status})
        });
        let mut calls: Vec<_> = earlier.collect();
        let own_forms = Vec::from_iter(self.run.earlier_forms(self.call).map(Call::id));
        for step in &self.run.steps {
            let own_place = step.calls.iter().position(|call| call.id() == self.call.id());
            let before = step.calls[..own_place.unwrap_or(step.calls.len())].iter();
            calls.extend(before.filter(|call| !own_forms.contains(&call.id())).map(|call| {
                let status = match call.state {
                    _ if own_place.is_some() => "pending",
                    CallState::Completed { .. } => "completed",
                    _ => "failed",
                };
                json!({"tool": call.proposed.tool, "args": stored_json(&call.proposed.arguments_json), "status": status})
            }));
            if own_place.is_some() {
                break;
            }
        }
        json!({
            "id": self.run.key.run,
            "agent": self.run.terms.agent_id,
            "spentMicros": self.call.spent_before_micros,
            "calls": calls,
            "labels": self.run.labels_before(self.call),
        })
    }
}

pub(crate) fn context_of(
    variables: impl IntoIterator<Item = (&'static str, Json)>,
) -> (Context<'static, 'static>, Longest) {
    let (mut context, mut longest) = (Context::with_env(STANDARD_LIBRARY.clone()), Longest::default());
    crate::arithmetic::declare(&mut context);
    for (name, value) in variables {
        context.add_variable_from_value(name, convert(value, &mut longest));
    }
    (context, longest)
}

/// Integers become `int`, which is what CEL's literals are and what its arithmetic needs.
fn convert(value: Json, longest: &mut Longest) -> Value {
    match value {
        Json::Null => Value::Null,
        Json::Bool(value) => value.into(),
        Json::String(text) => {
            longest.text_bytes = longest.text_bytes.max(text.len() as u64);
            text.into()
        }
        Json::Number(number) => (number.as_i64().map(Value::Int))
            .or(number.as_u64().map(Value::UInt))
            .or(number.as_f64().map(Value::Float))
            .unwrap_or(Value::Null),
        Json::Array(items) => {
            longest.collection = longest.collection.max(items.len() as u64);
            items.into_iter().map(|item| convert(item, longest)).collect::<Vec<_>>().into()
        }
        Json::Object(members) => {
            longest.collection = longest.collection.max(members.len() as u64);
            longest.text_bytes = members.keys().map(|name| name.len() as u64).fold(longest.text_bytes, u64::max);
            members.into_iter().map(|(name, member)| (name, convert(member, longest))).collect::<HashMap<_, _>>().into()
        }
    }
}
