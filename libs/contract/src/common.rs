use chrono::{DateTime, Datelike, NaiveDate, NaiveTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::Problem;

pub type Timestamp = DateTime<Utc>;

pub fn timestamp(unix_ms: i64) -> Timestamp {
    DateTime::from_timestamp_millis(unix_ms).unwrap_or_default()
}

/// Null where the content has been erased.
pub fn stored_json(json: &str) -> serde_json::Value {
    serde_json::from_str(json).unwrap_or_default()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, ToSchema)]
pub enum ApiVersion {
    #[default]
    #[serde(rename = "v1")]
    V1,
}

/// Reads `from` and `to` of a query: dates in UTC, or RFC 3339 times. An absent one leaves that end open.
pub fn time_range(from: Option<&str>, to: Option<&str>) -> Result<(Timestamp, Timestamp), Problem> {
    const YEAR_9999_MS: i64 = 253_402_300_799_000;
    let read = |name: &str, text: Option<&str>, open_end_ms: i64| {
        let Some(text) = text else { return Ok(timestamp(open_end_ms)) };
        // A `+` that was not escaped arrives as a space.
        let time =
            DateTime::parse_from_rfc3339(text).or_else(|_| DateTime::parse_from_rfc3339(&text.replace(' ', "+")));
        let date = || Some(text.parse::<NaiveDate>().ok()?.and_time(NaiveTime::MIN).and_utc());
        let parsed = time.ok().map(|time| time.to_utc()).or_else(date).filter(|time| (0..=9999).contains(&time.year()));
        parsed.ok_or_else(|| Problem::invalid_field(name, "must be a date such as 2026-01-31, or an RFC 3339 time"))
    };
    Ok((read("from", from, 0)?, read("to", to, YEAR_9999_MS)?))
}

/// The UTC days that lie wholly within a range. If none does, it is the empty range at the start.
pub fn whole_days((from, to): (Timestamp, Timestamp)) -> (Timestamp, Timestamp) {
    let midnight = |time: Timestamp| time.date_naive().and_time(NaiveTime::MIN).and_utc();
    let first = if midnight(from) == from { from } else { midnight(from) + chrono::Days::new(1) };
    if first < midnight(to) { (first, midnight(to)) } else { (from, from) }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(min_length = 1, max_length = 128, pattern = "^[A-Za-z0-9][A-Za-z0-9._:-]*$")]
pub struct Identifier(pub String);

impl Identifier {
    pub const RULE: &str = "1 to 128 letters, digits and . _ : -, starting with a letter or digit";

    pub fn is_valid(text: &str) -> bool {
        text.len() <= 128
            && text.starts_with(|first: char| first.is_ascii_alphanumeric())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._:-".contains(&byte))
    }

    /// `path` is where the request has it.
    pub fn check(path: &str, text: &str) -> Result<(), Problem> {
        Self::is_valid(text)
            .then_some(())
            .ok_or_else(|| Problem::invalid_field(path, format!("must be {}", Self::RULE)))
    }
}

/// An agent's id for its current version, or as `support@3` for that one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(min_length = 1, max_length = 138, pattern = "^[A-Za-z0-9][A-Za-z0-9._:-]*(@[1-9][0-9]{0,8})?$")]
pub struct AgentName(pub String);

impl AgentName {
    pub fn split(name: &str) -> (&str, Option<u32>) {
        name.split_once('@').and_then(|(id, version)| Some((id, Some(version.parse().ok()?)))).unwrap_or((name, None))
    }
}

/// The person or service that a credential stands for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(min_length = 1, max_length = 256, pattern = r"^[^\x00-\x1F\x7F]*$")]
pub struct Subject(pub String);

impl Subject {
    pub fn is_valid(text: &str) -> bool {
        (1..=256).contains(&text.chars().count()) && !text.contains(|character: char| character.is_ascii_control())
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Page<T> {
    pub data: Vec<T>,
    /// Pass it as `cursor` for the next page. Absent on the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_cursor: Option<String>,
}

impl<T> Page<T> {
    /// From rows that were fetched with a limit one higher, each with the cursor that continues after it.
    pub fn of(rows: impl IntoIterator<Item = (impl ToString, T)>, limit: u32) -> Self {
        let (cursors, mut data): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
        let limit = limit as usize;
        let next_cursor = (data.len() > limit).then(|| cursors[limit - 1].to_string());
        data.truncate(limit);
        Self { data, next_cursor }
    }
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    #[param(minimum = 1, maximum = 200, default = 50)]
    pub limit: Option<u32>,
    /// The `nextCursor` of the page before.
    pub cursor: Option<String>,
}

impl PageQuery {
    pub fn limit(&self) -> Result<u32, Problem> {
        match self.limit.unwrap_or(50) {
            limit @ 1..=200 => Ok(limit),
            _ => Err(Problem::invalid_field("limit", "must be from 1 to 200")),
        }
    }

    /// Reads the cursor of a list that descends by a serial number.
    pub fn before(cursor: Option<&str>) -> Result<i64, Problem> {
        match cursor {
            None | Some("") => Ok(i64::MAX),
            Some(cursor) => {
                cursor.parse().map_err(|_| Problem::invalid_field("cursor", "is not one that this list gave"))
            }
        }
    }
}
