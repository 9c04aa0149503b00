//! The checks that code decides: conditions and schemas.

use std::{sync::Arc, time::Duration};

use praxa_contract::{
    ForeignSchema, Problem,
    catalog::RegisteredSchema,
    eval::{Check, Performance},
    stored_json,
};
use praxa_json::{canonical_hash, text::clip};
use praxa_policy::Condition;
use praxa_run::events::{Fate, RecordedCall};
use praxa_service::{Cache, Result};
use serde_json::{Value, json};

use crate::Gateway;

const VARIABLES: [&str; 5] = ["answer", "value", "calls", "outcome", "costMicros"];
/// Each try's log has a copy.
const MAX_BYTES: usize = 64 << 10;

pub enum Compiled {
    Condition(Condition),
    Schema(ForeignSchema),
}

/// With why.
pub enum Failed {
    Unmet(String),
    /// That it is broken on the baseline too is no excuse.
    Broken(String),
}

/// Compiled, by their hashes.
pub struct Checks(Cache<String, Arc<Compiled>>);

impl Default for Checks {
    fn default() -> Self {
        Self(Cache::new(Duration::from_secs(600)))
    }
}

impl Checks {
    /// For a check that is no criterion.
    pub(super) async fn compiled(&self, check: &Check) -> Result<Arc<Compiled>, String> {
        let (cel, schema) = (check.cel.clone(), check.schema.clone());
        let key = canonical_hash(&json!([cel, schema]));
        let compile = move || match cel {
            Some(source) => Condition::compile_over(&source, &VARIABLES)
                .and_then(|condition| condition.mistake().map_or(Ok(Compiled::Condition(condition)), Err)),
            None => ForeignSchema::compile(&schema.unwrap_or_default()).map(Compiled::Schema),
        };
        let compiling =
            async { tokio::task::spawn_blocking(compile).await.map_err(|error| error.to_string())?.map(Arc::new) };
        self.0.get_or_load(key, compiling).await
    }
}

impl Compiled {
    pub(super) fn run(&self, performance: &Performance, calls: &[RecordedCall]) -> Result<(), Failed> {
        let value = performance.value.clone().or_else(|| praxa_json::parse_bounded(performance.answer.as_bytes()).ok());
        let condition = match self {
            Self::Schema(schema) => {
                return value
                    .map_or(Err("The answer is not JSON.".to_owned()), |it| schema.check(&it))
                    .map_err(Failed::Unmet);
            }
            Self::Condition(condition) => condition,
        };
        let calls = calls.iter().filter(|call| call.fate() != Fate::Unspecified).map(|call| {
            let status = if call.is_error { "failed" } else { "completed" };
            json!({"tool": call.tool, "args": stored_json(&call.arguments_json), "status": status})
        });
        let values = [
            json!(performance.answer),
            value.unwrap_or_default(),
            calls.collect(),
            json!(performance.outcome),
            json!(performance.cost_micros),
        ];
        match condition.holds_of(VARIABLES.into_iter().zip(values)) {
            Ok(holds) => holds.then_some(()).ok_or_else(|| Failed::Unmet("It is false.".to_owned())),
            Err(cause) => Err(Failed::Broken(format!("It could not be evaluated: {cause}"))),
        }
    }
}

impl Gateway {
    /// Refuses those that could not run, names those that have no name, and puts each schema in the place of its id.
    pub(super) async fn settle_checks(&self, tenant: &str, checks: &mut [Check]) -> Result<()> {
        for (place, check) in checks.iter_mut().enumerate() {
            let refuse =
                |member: &str, complaint: &str| Problem::invalid_field(&format!("checks.{place}{member}"), complaint);
            let (member, name) = match (&check.cel, &check.schema, &check.acceptance) {
                (Some(source), None, None) => (".cel", source.clone()),
                (None, None, Some(criterion)) => ("", criterion.clone()),
                (None, Some(Value::Object(_)), None) => (".schema", "The answer fits the schema".to_owned()),
                (None, Some(Value::String(id)), None) => {
                    let found = self.catalog.definitions.get::<RegisteredSchema>(tenant, id, None).await?;
                    let RegisteredSchema { id, schema, .. } =
                        found.ok_or_else(|| refuse(".schema", "there is no such schema"))?;
                    check.schema = Some(schema);
                    (".schema", format!("The answer fits the schema {id}"))
                }
                (None, Some(_), None) => return Err(refuse(".schema", "must be an object, or a schema's id").into()),
                _ => return Err(refuse("", "must have one of cel, schema and acceptance").into()),
            };
            check.name.get_or_insert_with(|| clip(&name, 128));
            if json!(check).to_string().len() > MAX_BYTES {
                return Err(refuse("", "is larger than 64 KiB").with_status(413).into());
            } else if check.acceptance.is_none() {
                self.checks.compiled(check).await.map_err(|complaint| refuse(member, &complaint))?;
            }
        }
        Ok(())
    }
}
