//! From the log to deliveries, in the transaction that moves the cursor, so that none is lost or made twice.

use std::collections::{HashMap, HashSet};

use praxa_contract::{event::public_events, timestamp, webhook::WebhookPayload};
use praxa_journal::{Entry, Log};
use praxa_run::events::event::Kind;
use praxa_service::{column, projection::Projection};
use serde_json::{Value, json};
use sqlx::{PgConnection, PgPool};
use uuid::Uuid;

use crate::notice::{NOTICE, Notice};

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
        let listening = sqlx::query_as(
            "select tenant_id, bool_or(format <> 'json') from endpoints where tenant_id = any ($1) group by 1",
        );
        // With whether any endpoint is for people.
        let listening: HashMap<String, bool> =
            HashMap::from_iter(listening.bind(Vec::from_iter(tenants)).fetch_all(&self.database).await?);

        let mut changes = Changes::default();
        for Entry { key, position, commit, sealed, traceparent } in
            batch.into_iter().filter(|entry| !entry.commit.record.is_rehearsal)
        {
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
            if listening.get(&key.tenant) == Some(&true) && commit.events().any(|(_, event)| Notice::is_due_for(event))
            {
                let history = self.log.load_through(&key, position).await?;
                for (sequence, event) in commit.events() {
                    let Some(notice) = history.run().and_then(|run| Notice::of(run, event)) else { continue };
                    changes.events.push(json!({
                        "tenant_id": key.tenant,
                        "run_id": key.run,
                        "position": position,
                        "sequence": sequence,
                        "type": NOTICE,
                        "at": timestamp(commit.record.at_ms),
                        "payload": serde_json::to_string(&notice)?,
                        "traceparent": traceparent,
                        // PostgreSQL takes no NUL, and no endpoint's filter has one.
                        "rule": notice.rule.replace('\0', "\u{fffd}"),
                        "approvers": notice.approvers,
                    }));
                }
            }
            if listening.contains_key(&key.tenant) {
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
                      as event (tenant_id text, run_id uuid, position bigint, sequence bigint, type text, at timestamptz, payload text, traceparent text,
                                rule text, approvers text[])
                 join endpoints as endpoint on endpoint.tenant_id = event.tenant_id and endpoint.after_position < event.position
                 left join narrowed_runs as narrowed on narrowed.run_id = event.run_id
                 where (endpoint.event_types = '{}' and event.type <> $2 or event.type = any (endpoint.event_types))
                   and (narrowed.run_id is null or event.type = $2 or endpoint.id = any (narrowed.endpoint_ids))
                   and (endpoint.rules = '{}' or event.rule = any (endpoint.rules))
                   and (endpoint.approvers = '{}' or event.approvers && endpoint.approvers)
                 order by event.position, event.sequence
                 for share of endpoint
                 on conflict do nothing",
            )
            .bind(json!(events).to_string())
            .bind(NOTICE)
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
