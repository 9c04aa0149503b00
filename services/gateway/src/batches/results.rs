//! What became of each item. Answers are read from the runs' logs, so there is no second copy to erase.

use std::sync::Arc;

use futures::{Stream, StreamExt, TryStreamExt, stream};
use praxa_contract::{
    Page,
    batch::{ItemResult, ItemStatus},
    run::RunResource,
    wire_name,
};
use praxa_json::text::csv_cell;
use praxa_run::RunKey;
use praxa_service::{Failure, Result};
use uuid::Uuid;

use crate::Gateway;

const PAGE: u32 = 50;
const READS_AT_ONCE: usize = 8;
const CSV_HEADER: &str = "id,status,result,error,cost_usd,run_id\r\n";

#[derive(sqlx::FromRow)]
struct Row {
    position: i32,
    id: String,
    status: String,
    run_id: Option<Uuid>,
    reason: Option<String>,
    has_written: bool,
}

impl Gateway {
    /// For a batch that the caller has been found to see.
    pub async fn item_results(
        &self,
        tenant: &str,
        batch: Uuid,
        status: Option<ItemStatus>,
        after: i64,
        limit: u32,
    ) -> Result<Page<ItemResult>> {
        let find = sqlx::query_as::<_, Row>(
            "select * from (
                 select position, id, reason, has_written, case when state <> 'starting' then run_id end as run_id,
                     case when state = 'starting' then 'waiting' when state in ('parked', 'ended') then 'running' else state end as status
                 from batch_items where batch_id = $1 and position > $2
             ) as items where $3::text is null or status = $3 order by position limit $4",
        );
        let find = find.bind(batch).bind(after).bind(status.map(wire_name)).bind(i64::from(limit) + 1);
        let rows = find.fetch_all(&self.database).await?;
        let Page { data, next_cursor } = Page::of(rows.into_iter().map(|row| (row.position, row)), limit);
        let reads = Vec::from_iter(data.into_iter().map(|row| self.result_of(tenant, row)));
        Ok(Page { data: stream::iter(reads).buffered(READS_AT_ONCE).try_collect().await?, next_cursor })
    }

    async fn result_of(&self, tenant: &str, row: Row) -> Result<ItemResult> {
        let run = match row.run_id {
            Some(id) => self.log.load(&RunKey::new(tenant, id)).await?.run().map(RunResource::from),
            None => None,
        };
        let (outcome, usage) = run.as_ref().map(|run| (run.summary.outcome, run.summary.usage)).unzip();
        let (result, failure) = run.map(|run| (run.result, run.failure)).unwrap_or_default();
        Ok(ItemResult {
            position: row.position.unsigned_abs(),
            id: row.id,
            status: serde_json::from_value(row.status.into())?,
            run_id: row.run_id,
            outcome: outcome.flatten(),
            result,
            failure,
            usage,
            reason: row.reason,
            has_written: row.has_written,
        })
    }

    /// All of them, as JSON Lines or CSV.
    pub fn all_item_results(
        self: Arc<Self>,
        tenant: String,
        batch: Uuid,
        status: Option<ItemStatus>,
        is_csv: bool,
    ) -> impl Stream<Item = Result<String>> {
        async_stream::try_stream! {
            if is_csv {
                yield CSV_HEADER.to_owned();
            }
            let mut after = 0;
            loop {
                let Page { data, next_cursor } = self.item_results(&tenant, batch, status, after, PAGE).await?;
                after = data.last().map_or(after, |last| last.position.into());
                let line = |item: ItemResult| if is_csv { Ok(csv_row(item)) } else { serde_json::to_string(&item).map(|json| json + "\n") };
                yield data.into_iter().map(line).collect::<Result<String, _>>().map_err(Failure::from)?;
                if next_cursor.is_none() {
                    break;
                }
            }
        }
    }
}

fn csv_row(item: ItemResult) -> String {
    let answer = item.result.map(|result| result.value.map_or(result.text, |value| value.to_string()));
    let unfinished = item.outcome.filter(|_| item.status == ItemStatus::Failed).map(wire_name);
    let error = item.reason.or(item.failure.map(|failure| failure.message)).or(unfinished);
    let cost = item
        .usage
        .map(|usage| usage.billable_amount_micros)
        .map(|micros| format!("{}.{:06}", micros / 1_000_000, micros % 1_000_000));
    let cells =
        [Some(item.id), Some(wire_name(item.status)), answer, error, cost, item.run_id.map(|id| id.to_string())];
    cells.map(|cell| csv_cell(&cell.unwrap_or_default())).join(",") + "\r\n"
}
