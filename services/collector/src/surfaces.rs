//! What each server offers, and how that has changed.

use std::collections::{BTreeMap, BTreeSet};

use praxa_contract::{
    Page, Problem, Timestamp,
    telemetry::{Surface, SurfaceChanges, SurfaceQuery, TelemetryFilter},
};
use praxa_proto::api::ListRequest;
use praxa_service::Result;
use serde_json::Value;

use crate::{
    Collector,
    lists::{position, select},
    row::storable,
};

/// Each snapshot can be a megabyte, and two are read for a surface.
const MAX_PAGE: u32 = 50;
/// Reaches `inputSchema.properties.NAME`.
const COMPARED_DEPTH: usize = 3;

const STATEMENT: &str = ",
    seen as (
        select vendor_id, name, min(captured_at) as first_at, max(captured_at) as last_at,
            (array_agg(event_id order by captured_at desc, event_id))[1] as latest
        from events where tenant_id = $1 and kind = 'surface_snapshot' and phase = '' and name is not null
        group by vendor_id, name
    ), compared as (
        select *, case when $6::text is null then lag(latest) over (partition by vendor_id order by first_at, name)
            else (select latest from seen as other where name = $6 order by other.vendor_id = seen.vendor_id desc, latest limit 1)
        end as earlier from seen
    )
    select json_build_array(vendor_id, first_at, last_at,
        (select envelope from events where tenant_id = $1 and event_id = latest),
        (select envelope from events where tenant_id = $1 and event_id = earlier))::text
    from compared
    where (vendor_id, name) in (select vendor_id, name from within where kind = 'surface_snapshot' and phase = '')
    order by first_at desc, vendor_id, name offset $7 limit $8";

impl Collector {
    /// Newest first.
    pub async fn surfaces(
        &self,
        tenant: &str,
        (filter, query): (TelemetryFilter, SurfaceQuery),
        page: &ListRequest,
    ) -> Result<Page<Surface>> {
        let (skipped, limit) = (i64::from(position::<u32>(page)?.unwrap_or(0)), page.limit.min(MAX_PAGE));
        let select = select(tenant, &filter, STATEMENT)?.bind(query.against.as_deref().map(storable));
        let rows: Vec<(String, Timestamp, Timestamp, String, Option<String>)> =
            self.fetch(select.bind(skipped).bind(i64::from(limit) + 1)).await?;
        let payload = |envelope: &str| serde_json::from_str(envelope).map(|mut event: Value| event["payload"].take());
        let mut surfaces = Vec::new();
        for (vendor_id, first_seen_at, last_seen_at, latest, earlier) in rows {
            let (snapshot, earlier) = (payload(&latest)?, earlier.as_deref().map(payload).transpose()?);
            if query.against.is_some() && earlier.is_none() {
                return Err(Problem::invalid_field("against", "there is no surface with this hash").into());
            }
            let (intent_params, required_intent_params) = intent_params(&snapshot);
            surfaces.push(Surface {
                vendor_id,
                surface_hash: hash(&snapshot),
                first_seen_at,
                last_seen_at,
                server_info: snapshot["server_info"].clone(),
                tools: tools(&snapshot).into_keys().collect(),
                intent_params,
                required_intent_params,
                changes: earlier.map(|earlier| changes(&earlier, &snapshot)),
            });
        }
        Ok(Page::of((skipped + 1..).zip(surfaces), limit))
    }
}

fn hash(snapshot: &Value) -> String {
    snapshot["surface_hash"].as_str().unwrap_or_default().to_owned()
}

fn tools(snapshot: &Value) -> BTreeMap<String, &Value> {
    let listed = snapshot["tools"].as_array().into_iter().flatten();
    listed.filter_map(|tool| Some((tool["name"].as_str()?.to_owned(), tool))).collect()
}

/// Older producers give one `name`, and not all say which are required.
fn intent_params(snapshot: &Value) -> (Vec<String>, Option<Vec<String>>) {
    let param = &snapshot["seam_augmentations"]["intent_param"];
    let sorted = |names: &Value| Some(Vec::from_iter(serde_json::from_value::<BTreeSet<String>>(names.clone()).ok()?));
    let names = sorted(&param["names"]).unwrap_or_else(|| param["name"].as_str().into_iter().map(Into::into).collect());
    (names, sorted(&param["required_names"]))
}

fn changes(earlier: &Value, later: &Value) -> SurfaceChanges {
    let (before, after) = (tools(earlier), tools(later));
    let only_in = |one: &BTreeMap<String, _>, other: &BTreeMap<String, _>| {
        one.keys().filter(|name| !other.contains_key(*name)).cloned().collect()
    };
    let kept = after.iter().filter_map(|(name, tool)| Some((name.clone(), differences(before.get(name)?, tool, 0))));
    let other = ["server_info", "capabilities", "instructions"].into_iter().filter(|name| earlier[name] != later[name]);
    let ((old_names, old_required), (names, required)) = (intent_params(earlier), intent_params(later));
    let intent_differs = old_names != names || old_required.zip(required).is_some_and(|(old, new)| old != new);
    SurfaceChanges {
        since: hash(earlier),
        added_tools: only_in(&after, &before),
        removed_tools: only_in(&before, &after),
        changed_tools: kept.filter(|(_, members)| !members.is_empty()).collect(),
        other: other.chain(intent_differs.then_some("intent_param")).map(Into::into).collect(),
    }
}

/// The paths at which two values differ. Null and absent are alike.
fn differences(before: &Value, after: &Value, depth: usize) -> Vec<String> {
    let Some((old, new)) = before.as_object().zip(after.as_object()).filter(|_| depth < COMPARED_DEPTH) else {
        return (before != after).then(String::new).into_iter().collect();
    };
    let below = |name: &String| {
        let paths = differences(&before[name], &after[name], depth + 1).into_iter();
        paths.map(|path| if path.is_empty() { name.clone() } else { format!("{name}.{path}") }).collect::<Vec<_>>()
    };
    old.keys().chain(new.keys()).collect::<BTreeSet<_>>().into_iter().flat_map(below).collect()
}
