//! Streams, subjects, headers and objects. Replicas of other releases use these too, so none may change.

use praxa_run::RunKey;

pub const STREAM: &str = "RUNS";
pub const CONTENT_BUCKET: &str = "RUN_CONTENT";
pub const FILES_BUCKET: &str = "FILES";
pub const CONTENT_STREAM: &str = "OBJ_RUN_CONTENT";
/// The log before the object stores, so that a copy made in this order has every object that its commits name.
pub const STREAMS: [&str; 3] = [STREAM, CONTENT_STREAM, "OBJ_FILES"];

/// Where the subject's message before this one is in the stream, so that a run can be read without a consumer.
pub const PREVIOUS_HEADER: &str = "Praxa-Previous";
/// On a message that calls for a worker. On a bookmark, it is the position of the wake that is carried forward.
pub const WAKE_HEADER: &str = "Praxa-Wake";
/// On a wake whose run a scheduler has already: where to pass it.
pub const HOLDER_HEADER: &str = "Praxa-Holder";
pub const BOOKMARK_HEADER: &str = "Praxa-Bookmark";
/// On the empty message that stands for a run whose content was erased.
pub const ERASED_HEADER: &str = "Praxa-Erased";
pub const TRACE_HEADER: &str = "traceparent";

pub fn subject(key: &RunKey) -> String {
    debug_assert!(key.tenant.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'));
    format!("runs.{}.{}", key.tenant, key.run)
}

pub fn live_subject(key: &RunKey) -> String {
    format!("live.{}.{}", key.tenant, key.run)
}

pub fn offer_subject(key: &RunKey) -> String {
    format!("offers.{}.{}", key.tenant, key.run)
}

pub fn text_subject(key: &RunKey) -> String {
    format!("text.{}.{}", key.tenant, key.run)
}

pub fn hurry_subject(key: &RunKey) -> String {
    format!("hurry.{}.{}", key.tenant, key.run)
}

/// From any of the subjects above.
pub fn key_of(subject: &str) -> Option<RunKey> {
    let (tenant, run) = subject.split_once('.')?.1.split_once('.')?;
    Some(RunKey::new(tenant, run.parse().ok()?))
}

/// The hash is salted, so an object belongs to exactly one commit.
pub fn content_name(key: &RunKey, content_hash: &[u8]) -> String {
    format!("{}/{}/{}", key.tenant, key.run, hex::encode(content_hash))
}

pub fn key_of_content(name: &str) -> Option<RunKey> {
    let mut parts = name.split('/');
    Some(RunKey::new(parts.next()?, parts.next()?.parse().ok()?))
}
