//! A commit as one line of `GET /v1/runs/{id}/log`.

use std::sync::LazyLock;

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use praxa_contract::timestamp;
use praxa_run::{
    commit::{self, OpenError, Opened},
    events::Commit,
};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};
use serde_json::{Value, json};

static EVENT: LazyLock<MessageDescriptor> = LazyLock::new(|| {
    let pool = DescriptorPool::decode(praxa_proto::DESCRIPTORS).expect("the build checked them");
    pool.get_message_by_name("praxa.run.v1.Event").expect("it is in event.proto")
});

/// The events in protobuf's JSON form, beside the bytes that the hashes cover. The operator's annex is left out.
pub fn export_commit(stored: &Commit) -> Result<(Value, Opened), OpenError> {
    let opened =
        commit::open(&Commit { record: stored.record.clone(), content: stored.content.clone(), ..Commit::default() })?;
    let mut events = Vec::new();
    for (sequence, event) in (opened.record.first_sequence..).zip(&opened.record.events) {
        let mut readable = json!(DynamicMessage::decode(EVENT.clone(), event.encode_to_vec().as_slice())?);
        readable["sequence"] = json!(sequence);
        events.push(readable);
    }
    let line = json!({
        "hash": hex::encode(opened.hash),
        "previousHash": hex::encode(&opened.record.previous_hash),
        "at": timestamp(opened.record.at_ms),
        "events": events,
        "record": BASE64.encode(&stored.record),
        "content": BASE64.encode(&stored.content),
    });
    Ok((line, opened))
}

pub(crate) fn stored_commit(line: &Value) -> Option<Commit> {
    let bytes = |member: &str| BASE64.decode(line[member].as_str()?).ok();
    Some(Commit { record: bytes("record")?, content: bytes("content")?, ..Commit::default() })
}
