//! From the log to deliveries, in the transaction that moves the cursor, so that none is lost or made twice.

use std::collections::HashSet;

use praxa_contract::{event::public_events, webhook::WebhookPayload};
use praxa_journal::{Entry, Log};
use praxa_run::events::event::Kind;
use praxa_service::{column, projection::Projection};
use serde_json::{Value, json};
use sqlx::{PgConnection, PgPool};
use uuid::Uuid;

pub struct Enqueue {
    pub log: Log,
    pub database: PgPool,
}

#[derive(Default)]
pub struct Changes {
    /// Rows of `narrowed_runs`.
    narrowed: Vec<Value>,
    events: Vec<Value>,
    ended: Vec<Ended>,
}

struct Ended {
    run_id: Uuid,
    position: i64,
}

impl Projection for Enqueue {
    const NAME: &str = "deliveries";

    type Source = Log;
    type Changes = Changes;

    async fn read(&self, batch: Vec<Entry>) -> anyhow::Result<Changes> {
        let tenants: HashSet<_> = batch.iter().map(|entry| entry.key.tenant.as_str()).collect();
        let listening: Vec<String> =
            sqlx::query_scalar("select distinct tenant_id from endpoints where tenant_id = any ($1)")
                .bind(Vec::from_iter(tenants))
                .fetch_all(&self.database)
                .await?;

        let mut changes = Changes::default();
        for Entry { key, position, commit, sealed, traceparent } in batch {
            for (_, event) in commit.events() {
                match event {
                    Kind::Admitted(terms) => {
                        changes.narrowed.extend(
                            terms.webhook_ids.iter().map(|ids| json!({"run_id": key.run, "endpoint_ids": ids.names})),
                        );
                    }
                    Kind::Finished(_) => changes.ended.push(Ended { run_id: key.run, position: position as i64 }),
                    _ => {}
                }
            }
            if listening.contains(&key.tenant) {
                let whole = self.log.fill(&key, [(position, sealed)]).await?;
                for event in whole.commits().flat_map(public_events) {
                    let payload = WebhookPayload::new(key.run, &event);
                    changes.events.push(json!({
                        "tenant_id": key.tenant,
                        "run_id": key.run,
                        "position": position,
                        "sequence": event.sequence,
                        "type": payload.kind,
                        "at": event.at,
                        "payload": serde_json::to_string(&payload)?,
                        "traceparent": traceparent,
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
            let end = sqlx::query(
                "with forgotten as (
                     delete from narrowed_runs where ended_position <= (select position from journal.cursors where projection = $3)
                 )
                 update narrowed_runs set ended_position = ended.position from unnest($1, $2) as ended (run_id, position)
                 where narrowed_runs.run_id = ended.run_id and ended_position is null",
            );
            end.bind(column(&ended, |run| run.run_id))
                .bind(column(&ended, |run| run.position))
                .bind(Self::NAME)
                .execute(transaction)
                .await?;
        }
        Ok(())
    }
}
