use serde_json::Value;
use sha2::{Digest, Sha256};

/// RFC 8785, except that 64-bit integers keep every digit: rounding an order id would change what a call does.
pub fn canonical(value: &Value) -> String {
    let mut out = String::new();
    write(value, &mut out);
    out
}

pub fn canonical_hash(value: &Value) -> String {
    sha256_hex(canonical(value))
}

pub fn sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

fn write(value: &Value, out: &mut String) {
    match value {
        Value::Array(items) => {
            out.push('[');
            for (position, item) in items.iter().enumerate() {
                if position > 0 {
                    out.push(',');
                }
                write(item, out);
            }
            out.push(']');
        }
        Value::Object(members) => {
            let mut members: Vec<_> = members.iter().collect();
            members.sort_by(|a, b| a.0.encode_utf16().cmp(b.0.encode_utf16()));
            out.push('{');
            for (position, (name, member)) in members.into_iter().enumerate() {
                if position > 0 {
                    out.push(',');
                }
                out.push_str(&Value::from(name.as_str()).to_string());
                out.push(':');
                write(member, out);
            }
            out.push('}');
        }
        Value::Number(number) if number.is_f64() => {
            out.push_str(&serde_json_canonicalizer::to_string(number).expect("a parsed number is finite"));
        }
        scalar => out.push_str(&scalar.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn agrees_with_rfc_8785_on_everything_a_double_can_hold() {
        let value = json!({"\u{fb33}": [1.0, 1e21, 4.5e-7, -0.0], "😀": "a\u{0}\n\"é", "a": {"z": null, "b": true}});
        assert_eq!(canonical(&value), serde_json_canonicalizer::to_string(&value).unwrap());
    }

    #[test]
    fn large_integers_keep_their_digits() {
        assert_eq!(canonical(&json!({"id": 9_007_199_254_740_993_u64})), r#"{"id":9007199254740993}"#);
    }
}
