//! A server's `surface_hash`: the SHA-256 of its surface as Python's `json.dumps` writes it, sorted and compact.

use std::fmt::Write;

use serde_json::Value;

/// `surface` has `server_info`, `capabilities`, `instructions` and `tools`.
pub fn surface_hash(surface: &Value) -> String {
    format!("sha256:{}", praxa_json::sha256_hex(as_python(surface)))
}

fn as_python(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(as_python).collect::<Vec<_>>().join(",")),
        Value::Object(members) => {
            let mut members: Vec<_> = members.iter().collect();
            members.sort_by_key(|(name, _)| *name);
            let member =
                |(name, member): (&String, _)| format!("{}:{}", as_python(&name[..].into()), as_python(member));
            format!("{{{}}}", members.into_iter().map(member).collect::<Vec<_>>().join(","))
        }
        // Rust turns to exponents where Python does, but gives them no sign or second digit.
        Value::Number(number) if number.is_f64() => {
            let float = format!("{:?}", number.as_f64().unwrap_or_default());
            let split = float.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)));
            split.map_or(float.clone(), |(digits, power)| format!("{digits}e{power:+03}"))
        }
        scalar => scalar.to_string().encode_utf16().fold(String::new(), |mut ascii, unit| {
            _ = if unit < 0x7f { ascii.write_char(char::from(unit as u8)) } else { write!(ascii, "\\u{unit:04x}") };
            ascii
        }),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn it_agrees_with_the_producers() {
        let surface = json!({"tools": [], "server_info": {"version": "1", "name": "café"}, "capabilities": {}, "instructions": null});
        assert_eq!(surface_hash(&surface), "sha256:c9857f160fa2ed9ee6d19ec2b1514d88ebdac1c58b8579e2f622259037020429");
        assert_eq!(
            as_python(&json!([1.0, 1e-5, 1e-4, 1e16, "😀\u{7f}"])),
            r#"[1.0,1e-05,0.0001,1e+16,"\ud83d\ude00\u007f"]"#
        );
    }
}
