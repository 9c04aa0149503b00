use std::borrow::Cow;

use serde_json::Value;

pub const MAX_DEPTH: usize = 64;
/// Above the largest turn that the contract allows. A parsed value takes some fifty times the bytes of `0,`.
const MAX_VALUES: usize = 250_000;

#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    #[error("it is nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error("it has more than {MAX_VALUES} values")]
    TooManyValues,
    #[error("it is not valid JSON: {0}")]
    Syntax(#[from] serde_json::Error),
}

/// Parses a caller's JSON. Whole numbers written as `5.0` become integers, as JSON Schema counts them.
pub fn parse_bounded(bytes: &[u8]) -> Result<Value, ParseError> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    check_shape(bytes)?;
    let mut value = serde_json::from_slice(bytes)?;
    make_whole(&mut value);
    Ok(value)
}

/// Parses what a model or a tool sent. It cannot be asked to try again, so broken Unicode becomes U+FFFD.
pub fn parse_upstream(text: &str) -> Result<Value, serde_json::Error> {
    serde_json::from_str(&repair_surrogates(text))
}

/// Replaces each `\uD800`-style escape that lacks its other half with the escape of U+FFFD.
pub fn repair_surrogates(json: &str) -> Cow<'_, str> {
    let unit_at = |at: usize| u16::from_str_radix(json.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let mut repaired = Cow::Borrowed(json);
    let mut at = 0;
    while let Some(offset) = json.as_bytes().get(at..).and_then(|rest| rest.iter().position(|&byte| byte == b'\\')) {
        at += offset;
        at += match unit_at(at) {
            Some(0xD800..=0xDBFF) if matches!(unit_at(at + 6), Some(0xDC00..=0xDFFF)) => 12,
            Some(0xD800..=0xDFFF) => {
                repaired.to_mut().replace_range(at..at + 6, "\\ufffd");
                6
            }
            _ => 2,
        };
    }
    repaired
}

fn check_shape(bytes: &[u8]) -> Result<(), ParseError> {
    let (mut depth, mut values, mut in_string) = (0_usize, 0, false);
    let mut bytes = bytes.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' if in_string => _ = bytes.next(),
            _ if in_string => {}
            b'[' | b'{' => (depth, values) = (depth + 1, values + 1),
            b']' | b'}' => depth = depth.saturating_sub(1),
            b',' => values += 1,
            _ => {}
        }
        if depth > MAX_DEPTH {
            return Err(ParseError::TooDeep);
        }
        if values > MAX_VALUES {
            return Err(ParseError::TooManyValues);
        }
    }
    Ok(())
}

fn make_whole(value: &mut Value) {
    const EXACT: f64 = (1_u64 << 53) as f64;
    match value {
        Value::Array(items) => items.iter_mut().for_each(make_whole),
        Value::Object(members) => members.values_mut().for_each(make_whole),
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < EXACT) {
                *value = Value::from(whole as i64);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_lone_surrogates_are_replaced() {
        let parsed = parse_upstream(r#"["\ud800", "\ud83d\ude00", "\\ud800", "\ude00\ud83d!", "\\u0000\u0000é"]"#);
        assert_eq!(parsed.unwrap(), json!(["\u{fffd}", "😀", "\\ud800", "\u{fffd}\u{fffd}!", "\\u0000\0é"]));
    }

    #[test]
    fn limits_count_structure_and_not_the_text_of_strings() {
        let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        assert!(parse_bounded(nested(MAX_DEPTH).as_bytes()).is_ok());
        assert!(matches!(parse_bounded(nested(MAX_DEPTH + 1).as_bytes()), Err(ParseError::TooDeep)));
        assert!(parse_bounded(json!(format!("\"{}", nested(500))).to_string().as_bytes()).is_ok());
        let wide = format!("[{}0]", "0,".repeat(MAX_VALUES));
        assert!(matches!(parse_bounded(wide.as_bytes()), Err(ParseError::TooManyValues)));
    }

    #[test]
    fn whole_floats_are_integers() {
        assert_eq!(parse_bounded(b"[1000.0, 1e3, 1.5]").unwrap().to_string(), "[1000,1000,1.5]");
    }
}
