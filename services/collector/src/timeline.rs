//! A session as starts paired with their ends.

use std::collections::{HashMap, VecDeque};

use praxa_contract::{
    Problem, Timestamp,
    telemetry::{TelemetryFilter, Timeline, TimelineStep},
};
use praxa_proto::api::ListRequest;
use praxa_service::Result;
use serde_json::Value;

use crate::{Collector, row::Row};

const MAX_EVENTS: u32 = 10_000;

impl Collector {
    pub async fn timeline(&self, tenant: &str, session_id: String, filter: TelemetryFilter) -> Result<Timeline> {
        let filter = TelemetryFilter { session_id: Some(session_id.clone()), ..filter };
        let page = self.events(tenant, &filter, &ListRequest { limit: MAX_EVENTS, ..ListRequest::default() }).await?;
        let steps =
            Some(pair(&page.data)).filter(|steps| !steps.is_empty()).ok_or_else(|| Problem::not_found("session"))?;
        Ok(Timeline { session_id, steps, truncated: page.next_cursor.is_some() })
    }
}

/// Only tool calls have an id. Any other end goes with the earliest open start of its kind and name.
fn pair(envelopes: &[Value]) -> Vec<TimelineStep> {
    let rows = envelopes.iter().filter_map(|envelope| Row::read(&envelope.to_string(), Timestamp::default()));
    let (mut steps, mut open) = (Vec::<TimelineStep>::new(), HashMap::<_, VecDeque<usize>>::new());
    for (Row { vendor_id, kind, phase, name, call_id, captured_at, duration_ms, .. }, mut event) in rows {
        if kind == "client_report" {
            continue;
        }
        let (payload, is_end) = (event["payload"].take(), matches!(phase, "end" | "error"));
        let waiting = open.entry((vendor_id.clone(), kind.clone(), name.clone(), call_id.clone())).or_default();
        // A call's id pairs its halves in either order.
        let partner = waiting.pop_front_if(|other| match is_end {
            true => steps[*other].end.is_none(),
            false => call_id.is_some() && steps[*other].start.is_none(),
        });
        let position = partner.unwrap_or_else(|| {
            if phase == "start" || is_end && call_id.is_some() {
                waiting.push_back(steps.len());
            }
            let status = if phase == "start" { "unended" } else { "ok" }.to_owned();
            steps.push(TimelineStep {
                vendor_id,
                kind,
                name,
                call_id,
                at: captured_at,
                status,
                ..TimelineStep::default()
            });
            steps.len() - 1
        });
        let step = &mut steps[position];
        if is_end {
            step.status = if phase == "end" { "ok" } else { "error" }.to_owned();
            (step.duration_ms, step.end) = (duration_ms, Some(payload));
        } else {
            step.intent = payload["call_intent"].as_str().or(payload["intent"].as_str()).map(str::to_owned);
            (step.at, step.start) = (captured_at, Some(payload));
        }
    }
    steps
}
