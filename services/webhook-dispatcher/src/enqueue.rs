//! From the log to deliveries, in the transaction that moves the cursor, so that none is lost or made twice.

use std::collections::HashSet;

use praxa_contract::{event::public_events, webhook::WebhookPayload};
use praxa_journal::Fact;
use praxa_run::events::event::Kind;
use praxa_service::projection::Projection;
use praxa_service::projection::Stored;
use serde_json::{Value, json};
use sqlx::PgConnection;
use uuid::Uuid;

use crate::Dispatcher;

pub struct Enqueue(pub Dispatcher);

#[derive(Default)]
pub struct Changes {
    /// Rows of `narrowed_runs`.
    narrowed: Vec<Value>,
    events: Vec<Value>,
    ended: Vec<Uuid>,
}

impl Projection for Enqueue {
    const NAME: &str = "deliveries";

    type Changes = Changes;

    async fn read(&self, batch: &[Stored]) -> anyhow::Result<Changes> {
        let facts = batch.iter().filter_map(|message| Some(Fact::of(message).transpose()?.map(|fact| (fact, message))));
        let facts = facts.collect::<Result<Vec<_>, _>>()?;
        let tenants: HashSet<_> = facts.iter().map(|(fact, _)| fact.key.tenant.as_str()).collect();
        let listening: Vec<String> =
            sqlx::query_scalar("select distinct tenant_id from endpoints where tenant_id = any ($1)")
                .bind(Vec::from_iter(tenants))
                .fetch_all(&self.0.database)
                .await?;

        let mut changes = Changes::default();
        for (Fact { key, position, commit }, message) in &facts {
            for (_, event) in commit.events() {
                match event {
                    Kind::Admitted(terms) => {
                        changes.narrowed.extend(
                            terms.webhook_ids.iter().map(|ids| json!({"run_id": key.run, "endpoint_ids": ids.names})),
                        );
                    }
                    Kind::Finished(_) => changes.ended.push(key.run),
                    _ => {}
                }
            }
            if listening.contains(&key.tenant) {
                let entry = self.0.context.journal.open(key, *position, &message.payload).await?;
                for event in entry.commit.iter().flat_map(public_events) {
                    let payload = WebhookPayload::new(key.run, &event);
                    changes.events.push(json!({
                        "tenant_id": key.tenant,
                        "run_id": key.run,
                        "position": position,
                        "sequence": event.sequence,
                        "type": payload.kind,
                        "at": event.at,
                        "payload": serde_json::to_string(&payload)?,
                        "traceparent": message.traceparent(),
                    }));
                }
            }
        }
        Ok(changes)
    }

    async fn write(
        &self,
        transaction: &mut PgConnection,
        Changes { narrowed, events, ended }: Changes,
    ) -> anyhow::Result<()> {
        if !narrowed.is_empty() {
            sqlx::query("insert into narrowed_runs select * from json_populate_recordset(null::narrowed_runs, $1::json) on conflict do nothing")
                .bind(Value::from(narrowed).to_string())
                .execute(&mut *transaction)
                .await?;
        }
        // In pieces, since a batch of large tool results could pass PostgreSQL's limit on one value.
        for events in events.chunks(100) {
            sqlx::query(
                "insert into deliveries (id, tenant_id, endpoint_id, run_id, event_type, payload, traceparent, created_at, status)
                 select 'msg_' || left(encode(sha256(convert_to(endpoint.id || event.run_id || event.sequence, 'UTF8')), 'hex'), 32),
                        event.tenant_id, endpoint.id, event.run_id, event.type, event.payload, event.traceparent, event.at,
                        case when endpoint.disabled_reason is null then 'pending' else 'dead' end
                 from json_to_recordset($1::json)
                      as event (tenant_id text, run_id uuid, position bigint, sequence bigint, type text, at timestamptz, payload text, traceparent text)
                 join endpoints as endpoint on endpoint.tenant_id = event.tenant_id and endpoint.after_position < event.position
                 left join narrowed_runs as narrowed on narrowed.run_id = event.run_id
                 where (endpoint.event_types = '{}' or event.type = any (endpoint.event_types))
                   and (narrowed.run_id is null or endpoint.id = any (narrowed.endpoint_ids))
                 order by event.position, event.sequence
                 for share of endpoint
                 on conflict do nothing",
            )
            .bind(json!(events).to_string())
            .execute(&mut *transaction)
            .await?;
        }
        if !ended.is_empty() {
            sqlx::query("delete from narrowed_runs where run_id = any ($1)").bind(ended).execute(transaction).await?;
        }
        Ok(())
    }
}
