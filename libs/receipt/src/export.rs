//! A commit as one line of `GET /v1/runs/{id}/log`.

use std::sync::LazyLock;

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use praxa_contract::timestamp;
use praxa_run::{
    Commit, SealedCommit,
    commit::{self, OpenError},
};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};
use serde_json::{Value, json};

static EVENT: LazyLock<MessageDescriptor> = LazyLock::new(|| {
    let pool = DescriptorPool::decode(praxa_proto::DESCRIPTORS).expect("the build checked them");
    pool.get_message_by_name("praxa.run.v1.Event").expect("it is in event.proto")
});

/// The events in protobuf's JSON form, beside the bytes that the hashes cover. The operator's annex is left out.
pub fn export_commit(sealed: &SealedCommit) -> Result<(Value, Commit), OpenError> {
    let commit = commit::open(&SealedCommit {
        record: sealed.record.clone(),
        content: sealed.content.clone(),
        ..SealedCommit::default()
    })?;
    let mut events = Vec::new();
    for (sequence, event) in (commit.record.first_sequence..).zip(&commit.record.events) {
        let mut readable = json!(DynamicMessage::decode(EVENT.clone(), event.encode_to_vec().as_slice())?);
        readable["sequence"] = json!(sequence);
        events.push(readable);
    }
    let line = json!({
        "hash": hex::encode(commit.hash),
        "previousHash": hex::encode(&commit.record.previous_hash),
        "at": timestamp(commit.record.at_ms),
        "events": events,
        "record": BASE64.encode(&sealed.record),
        "content": BASE64.encode(&sealed.content),
    });
    Ok((line, commit))
}

pub(crate) fn sealed_commit(line: &Value) -> Option<SealedCommit> {
    let bytes = |member: &str| BASE64.decode(line[member].as_str()?).ok();
    Some(SealedCommit { record: bytes("record")?, content: bytes("content")?, ..SealedCommit::default() })
}
