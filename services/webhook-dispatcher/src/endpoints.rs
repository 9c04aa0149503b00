//! Endpoints and their secrets.

use praxa_contract::{
    Page, PageQuery, Problem, Subject, Timestamp,
    batch::BATCH_ENDED,
    event::EVENT_TYPES,
    webhook::{SecretRotation, WebhookChange, WebhookEndpoint, WebhookFormat, WebhookRegistration},
    wire_name,
};
use praxa_proto::api::Caller;
use praxa_service::{Result, audit, random_id};
use serde_json::json;
use sqlx::{AssertSqlSafe, PgConnection, Postgres, Transaction};

use crate::{Dispatcher, mail, new_secret, notice::NOTICE};

const MAX_ENDPOINTS: i64 = 50;
const DEFAULT_GRACE_SECONDS: u32 = 24 * 60 * 60;
const WITH_HEALTH: &str = "select *, case when paused_until > now() then paused_until end as pause_ends_at,
    (select count(*) from (select from deliveries where endpoint_id = endpoints.id and status = 'dead' limit 1000) as dead)
        as dead_letters
    from endpoints";

#[derive(sqlx::FromRow)]
struct Row {
    serial: i64,
    id: String,
    url: String,
    event_types: Vec<String>,
    description: String,
    format: String,
    rules: Vec<String>,
    approvers: Vec<String>,
    disabled_reason: Option<String>,
    created_at: Timestamp,
    failing_since: Option<Timestamp>,
    old_secret_until: Option<Timestamp>,
    #[sqlx(default)]
    pause_ends_at: Option<Timestamp>,
    #[sqlx(default)]
    dead_letters: Option<i64>,
}

#[derive(sqlx::FromRow)]
struct Secret {
    id: String,
    sealed: Vec<u8>,
}

/// What an endpoint's secrets are bound to.
pub fn owner(endpoint_id: &str) -> String {
    format!("webhook/{endpoint_id}")
}

pub fn format_named(name: &str) -> WebhookFormat {
    serde_json::from_value(name.into()).unwrap_or_default()
}

/// Nothing more will be tried for a disabled endpoint, so what waits for it becomes a dead letter, which can be replayed.
pub async fn bury_pending(transaction: &mut PgConnection, endpoint_id: &str) -> sqlx::Result<()> {
    let bury = sqlx::query(
        "update deliveries set status = 'dead', next_attempt_at = now() where endpoint_id = $1 and status = 'pending'",
    );
    bury.bind(endpoint_id).execute(transaction).await.map(drop)
}

pub struct Reviewed {
    format: WebhookFormat,
    url: String,
    event_types: Option<Vec<String>>,
    rules: Option<Vec<String>>,
    approvers: Option<Vec<String>>,
}

impl Dispatcher {
    pub async fn review(&self, request: &WebhookRegistration) -> Result<Reviewed> {
        let format = request.format.or(mail::addresses(&request.url).map(|_| WebhookFormat::Mail)).unwrap_or_default();
        Ok(Reviewed {
            format,
            rules: narrowing("rules", request.rules.clone(), format)?,
            approvers: narrowing("approvers", request.approvers.clone(), format)?,
            event_types: event_types(Some(request.events.clone().unwrap_or_default()), format)?,
            url: self.vet(&request.url, format).await?,
        })
    }

    pub async fn register(
        &self,
        caller: &Caller,
        request: WebhookRegistration,
        origin: &str,
    ) -> Result<WebhookEndpoint> {
        let Reviewed { format, url, event_types, rules, approvers } = self.review(&request).await?;
        let (id, secret) = (random_id::<12>("wh_"), new_secret());
        let position = self.last_position().await?;
        let mut transaction = self.database.begin().await?;
        let row: Option<Row> = sqlx::query_as(
            "insert into endpoints (id, tenant_id, url, event_types, description, secret, after_position, format, rules, approvers, origin)
             select $1, $2, $3, $4, $5, $6, $7, $9, $10, $11, $12 where (select count(*) from endpoints where tenant_id = $2) < $8 returning *",
        )
        .bind(&id)
        .bind(&caller.tenant_id)
        .bind(url)
        .bind(event_types)
        .bind(request.description.unwrap_or_default())
        .bind(self.keyring.seal(&owner(&id), &secret))
        .bind(position)
        .bind(MAX_ENDPOINTS)
        .bind(wire_name(format))
        .bind(rules.unwrap_or_default())
        .bind(approvers.unwrap_or_default())
        .bind(origin)
        .fetch_optional(&mut *transaction)
        .await?;
        let row =
            row.ok_or_else(|| Problem::conflict(format!("A tenant may have {MAX_ENDPOINTS} webhook endpoints.")))?;
        let secret = Some(secret).filter(|_| format == WebhookFormat::Json);
        Ok(WebhookEndpoint { secret, ..commit(transaction, caller, "webhook.created", Some(row)).await? })
    }

    pub async fn endpoint(&self, caller: &Caller, id: &str) -> Result<WebhookEndpoint> {
        let query = sqlx::query_as::<_, Row>(AssertSqlSafe(format!("{WITH_HEALTH} where tenant_id = $1 and id = $2")))
            .bind(&caller.tenant_id)
            .bind(id);
        found(query.fetch_optional(&self.database).await?)
    }

    pub async fn endpoint_page(&self, caller: &Caller, limit: u32, cursor: &str) -> Result<Page<WebhookEndpoint>> {
        let rows = sqlx::query_as::<_, Row>(AssertSqlSafe(format!(
            "{WITH_HEALTH} where tenant_id = $1 and serial < $2 order by serial desc limit $3"
        )))
        .bind(&caller.tenant_id)
        .bind(PageQuery::before(Some(cursor))?)
        .bind(i64::from(limit) + 1)
        .fetch_all(&self.database)
        .await?;
        Ok(Page::of(rows.into_iter().map(|row| (row.serial, endpoint_of(row))), limit))
    }

    pub async fn change(&self, caller: &Caller, id: &str, change: WebhookChange) -> Result<WebhookEndpoint> {
        let format = self.endpoint(caller, id).await?.format;
        let (rules, approvers) =
            (narrowing("rules", change.rules, format)?, narrowing("approvers", change.approvers, format)?);
        let event_types = event_types(change.events, format)?;
        let url = match &change.url {
            Some(url) => Some(self.vet(url, format).await?),
            None => None,
        };
        let mut transaction = self.database.begin().await?;
        let row: Option<Row> = sqlx::query_as(
            "update endpoints set url = coalesce($3, url), event_types = coalesce($4, event_types), description = coalesce($5, description),
                 disabled_reason = case $6 when true then null when false then 'It was disabled on request.' else disabled_reason end,
                 failing_since = case when $6 is null and $3 is null then failing_since end, paused_until = '-infinity',
                 rules = coalesce($7, rules), approvers = coalesce($8, approvers)
             where tenant_id = $1 and id = $2 returning *",
        )
        .bind(&caller.tenant_id)
        .bind(id)
        .bind(url)
        .bind(event_types)
        .bind(change.description)
        .bind(change.enabled)
        .bind(rules)
        .bind(approvers)
        .fetch_optional(&mut *transaction)
        .await?;
        if row.is_some() && change.enabled == Some(false) {
            bury_pending(&mut transaction, id).await?;
        }
        commit(transaction, caller, "webhook.changed", row).await
    }

    pub async fn delete(&self, caller: &Caller, id: &str) -> Result<()> {
        let mut transaction = self.database.begin().await?;
        let delete = sqlx::query_as("delete from endpoints where tenant_id = $1 and id = $2 returning *")
            .bind(&caller.tenant_id)
            .bind(id);
        let row = delete.fetch_optional(&mut *transaction).await?;
        commit(transaction, caller, "webhook.deleted", row).await.map(drop)
    }

    pub async fn rotate(&self, caller: &Caller, id: &str, rotation: SecretRotation) -> Result<WebhookEndpoint> {
        let (secret, mut transaction) = (new_secret(), self.database.begin().await?);
        let row: Option<Row> = sqlx::query_as(
            "update endpoints set old_secret = secret, old_secret_until = now() + make_interval(secs => $4), secret = $3
             where tenant_id = $1 and id = $2 returning *",
        )
        .bind(&caller.tenant_id)
        .bind(id)
        .bind(self.keyring.seal(&owner(id), &secret))
        .bind(f64::from(rotation.grace_seconds.unwrap_or(DEFAULT_GRACE_SECONDS)))
        .fetch_optional(&mut *transaction)
        .await?;
        Ok(WebhookEndpoint {
            secret: Some(secret),
            ..commit(transaction, caller, "webhook.secret_rotated", row).await?
        })
    }

    /// Moves every secret under the current master key.
    pub async fn reseal_secrets(&self) -> sqlx::Result<()> {
        let secrets = sqlx::query_as(
            "select id, sealed from endpoints, unnest(array[secret, old_secret]) as sealed where sealed is not null",
        )
        .fetch_all(&self.database)
        .await?;
        for Secret { id, sealed } in secrets {
            let Some(resealed) = self.keyring.reseal(&owner(&id), &sealed) else { continue };
            let replace = sqlx::query(
                "update endpoints set secret = case secret when $2 then $3 else secret end,
                     old_secret = case old_secret when $2 then $3 else old_secret end where id = $1",
            );
            replace.bind(id).bind(sealed).bind(resealed).execute(&self.database).await?;
        }
        Ok(())
    }

    async fn vet(&self, url: &str, format: WebhookFormat) -> Result<String, Problem> {
        let vetted = match (format, &self.mailer) {
            (WebhookFormat::Mail, Some(mailer)) => mailer.recipients(url).map(|_| url.trim().to_owned()),
            (WebhookFormat::Mail, None) => Err(anyhow::anyhow!(mail::NO_MAILER)),
            _ => self.egress.vet(url).await.map(Into::into).map_err(Into::into),
        };
        vetted.map_err(|refused| Problem::invalid_field("url", refused.to_string()))
    }

    async fn last_position(&self) -> Result<i64> {
        Ok(praxa_journal::last_position(&self.context.nats, praxa_journal::STREAM).await? as i64)
    }
}

/// The audit trail leaves out the URL, which often holds a token.
async fn commit(
    mut transaction: Transaction<'_, Postgres>,
    by: &Caller,
    action: &str,
    row: Option<Row>,
) -> Result<WebhookEndpoint> {
    let endpoint = found(row)?;
    audit::record(&mut transaction, by, action, json!({"webhookId": endpoint.id})).await?;
    transaction.commit().await?;
    Ok(endpoint)
}

fn narrowing(member: &str, names: Option<Vec<Subject>>, format: WebhookFormat) -> Result<Option<Vec<String>>, Problem> {
    if format == WebhookFormat::Json && names.as_ref().is_some_and(|names| !names.is_empty()) {
        return Err(Problem::invalid_field(member, "narrows messages for people: it needs a format or a mailto: URL"));
    }
    Ok(names.map(|names| names.into_iter().map(|name| name.0).collect()))
}

fn event_types(event_types: Option<Vec<String>>, format: WebhookFormat) -> Result<Option<Vec<String>>, Problem> {
    if format != WebhookFormat::Json {
        let complaint = "does not apply to messages for people. Narrow those with `rules` and `approvers`";
        let has_any = event_types.is_some_and(|types| !types.is_empty());
        return if has_any {
            Err(Problem::invalid_field("events", complaint))
        } else {
            Ok(Some(vec![NOTICE.to_owned()]))
        };
    }
    match event_types
        .iter()
        .flatten()
        .enumerate()
        .find(|(_, name)| *name != BATCH_ENDED && !EVENT_TYPES.contains(&name.as_str()))
    {
        Some((position, name)) => {
            let complaint =
                format!("{name:.64?} is not an event type; they are {} and {BATCH_ENDED}", EVENT_TYPES.join(", "));
            Err(Problem::invalid_field(&format!("events.{position}"), complaint))
        }
        None => Ok(event_types),
    }
}

fn found(row: Option<Row>) -> Result<WebhookEndpoint> {
    Ok(endpoint_of(row.ok_or_else(|| Problem::not_found("webhook endpoint"))?))
}

fn endpoint_of(row: Row) -> WebhookEndpoint {
    WebhookEndpoint {
        id: row.id,
        url: row.url,
        events: row.event_types.into_iter().filter(|name| name != NOTICE).collect(),
        format: format_named(&row.format),
        rules: row.rules,
        approvers: row.approvers,
        description: row.description,
        enabled: row.disabled_reason.is_none(),
        disabled_reason: row.disabled_reason,
        paused_until: row.pause_ends_at,
        failing_since: row.failing_since,
        old_secret_until: row.old_secret_until.filter(|until| until.timestamp_millis() > praxa_journal::now_ms()),
        dead_letters: row.dead_letters,
        secret: None,
        created_at: row.created_at,
    }
}
