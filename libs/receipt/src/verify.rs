//! Offline checks. Each stops at the first thing that does not hold.

use praxa_contract::billing::SignedReceipt;
use praxa_json::{canonical, sha256_hex};
use serde_json::Value;

use crate::{Jwks, Receipt, export, jws};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

/// A receipt whose signature holds.
#[derive(Debug)]
pub struct Verified {
    pub receipt: Receipt,
    hash: String,
}

pub fn verify(signed: &SignedReceipt, jwks: &Jwks) -> Result<Verified, Invalid> {
    let payload = jws::open(&signed.jws, jwks)?;
    let unreadable = |error: serde_json::Error| Invalid(format!("what is signed is not a receipt: {error}"));
    if let Some(path) = first_difference(&serde_json::from_slice(&payload).map_err(unreadable)?, &signed.receipt) {
        return Err(Invalid(format!("receipt{path} is not what was signed")));
    }
    Ok(Verified { receipt: serde_json::from_slice(&payload).map_err(unreadable)?, hash: sha256_hex(payload) })
}

/// That a tenant's receipts follow one another with none missing between them.
pub fn verify_chain(receipts: &[Verified]) -> Result<(), Invalid> {
    let mut in_order: Vec<_> = receipts.iter().collect();
    in_order.sort_by_key(|verified| verified.receipt.link.sequence);
    for pair in in_order.windows(2) {
        let (before, after) = (pair[0].receipt.link.sequence, &pair[1].receipt.link);
        if after.sequence > before + 1 {
            return Err(Invalid(format!("receipt number {} is missing", before + 1)));
        }
        if after.previous_receipt.as_ref() != Some(&pair[0].hash) {
            return Err(Invalid(format!("receipt number {} does not follow number {before}", after.sequence)));
        }
    }
    Ok(())
}

/// That the lines are exactly the log which the receipt was made from. Returns true if all of its content has been
/// erased; a log that lacks only some is refused.
pub fn verify_log(verified: &Verified, lines: &[Value]) -> Result<bool, Invalid> {
    let (mut head, is_erased) = (Vec::new(), lines.iter().all(|line| line["content"] == ""));
    for (number, line) in (1..).zip(lines) {
        let refuse = |complaint: &str| Invalid(format!("commit {number} of the log: {complaint}"));
        let sealed =
            export::sealed_commit(line).ok_or_else(|| refuse("its record or content is missing, or is not base64"))?;
        let (expected, commit) = export::export_commit(&sealed).map_err(|error| refuse(&error.to_string()))?;
        if !is_erased && sealed.content.is_empty() != commit.record.content_hash.is_empty() {
            return Err(refuse("its content has been removed"));
        }
        if let Some(path) = first_difference(&expected, line) {
            return Err(refuse(&format!("{} is not what its record holds", path.trim_start_matches('.'))));
        }
        if commit.record.previous_hash != head {
            return Err(refuse("it does not follow the commit before"));
        }
        head = commit.hash.to_vec();
    }
    let ends_at_head = hex::encode(head) == verified.receipt.log_head;
    ends_at_head.then_some(is_erased).ok_or_else(|| Invalid("the log does not end at the receipt's logHead".to_owned()))
}

fn first_difference(expected: &Value, given: &Value) -> Option<String> {
    match (expected, given) {
        (Value::Object(expected), Value::Object(given)) => expected.keys().chain(given.keys()).find_map(|name| {
            let below = match (expected.get(name), given.get(name)) {
                (Some(expected), Some(given)) => first_difference(expected, given)?,
                _ => String::new(),
            };
            Some(format!(".{name}{below}"))
        }),
        (Value::Array(expected), Value::Array(given)) if expected.len() == given.len() => {
            let mut pairs = expected.iter().zip(given).enumerate();
            pairs.find_map(|(position, (expected, given))| {
                Some(format!(".{position}{}", first_difference(expected, given)?))
            })
        }
        _ => (canonical(expected) != canonical(given)).then(String::new),
    }
}
