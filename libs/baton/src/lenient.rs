//! JSON as real producers write it.

use std::sync::LazyLock;

use praxa_json::{MAX_DEPTH, repair_surrogates};
use regex::Regex;
use serde_json::Value;

/// Strings, brackets, and the bare words and numbers that a strict parser might not take.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?s)"(?:[^"\\]|\\.)*"|[\[\]{}]|NaN|-?Infinity|-?[0-9][0-9.eE+-]*"#).expect("a valid pattern")
});

/// `NaN`, the infinities and numbers out of range become strings, a lone surrogate becomes U+FFFD, and whatever is
/// nested too deeply becomes a marker.
pub fn parse(bytes: &[u8]) -> Result<Value, serde_json::Error> {
    let text = String::from_utf8_lossy(bytes);
    let text = repair_surrogates(text.trim_start_matches('\u{feff}'));
    match serde_json::from_str(&text) {
        Ok(value) if is_plain(&value, 0) => Ok(value),
        _ => serde_json::from_str(&made_strict(&text)),
    }
}

/// False if it is too deep, or may hold an integer that was rounded.
fn is_plain(value: &Value, depth: usize) -> bool {
    match value {
        Value::Array(items) => depth < MAX_DEPTH && items.iter().all(|item| is_plain(item, depth + 1)),
        Value::Object(members) => depth < MAX_DEPTH && members.values().all(|member| is_plain(member, depth + 1)),
        Value::Number(number) if number.is_f64() => number.as_f64().is_some_and(|float| float.abs() < 9e18),
        _ => true,
    }
}

fn made_strict(text: &str) -> String {
    let (mut strict, mut copied, mut depth) = (String::with_capacity(text.len()), 0, 0_usize);
    for token in TOKEN.find_iter(text) {
        let was_shown = depth <= MAX_DEPTH;
        match token.as_str() {
            "[" | "{" => depth += 1,
            "]" | "}" => depth = depth.saturating_sub(1),
            _ => {}
        }
        if was_shown {
            strict.push_str(&text[copied..token.start()]);
            match token.as_str() {
                _ if depth > MAX_DEPTH => strict.push_str("\"[REDACTED:depth-limit]\""),
                number if is_out_of_range(number) => strict.extend(["\"", number, "\""]),
                other => strict.push_str(other),
            }
        }
        copied = token.end();
    }
    strict + &text[copied..]
}

fn is_out_of_range(token: &str) -> bool {
    let is_integer = token.trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit());
    if is_integer {
        token.parse::<i64>().is_err() && token.parse::<u64>().is_err()
    } else {
        token.parse::<f64>().is_ok_and(|float| !float.is_finite())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_python_writes_is_read_and_text_is_left_alone() {
        let sent = br#"[NaN, -Infinity, 1e999, 1000000000000000000000000000001, 1e30, 7, "\ud83d NaN \" [\u0000"]"#;
        let read =
            json!(["NaN", "-Infinity", "1e999", "1000000000000000000000000000001", 1e30, 7, "\u{fffd} NaN \" [\0"]);
        assert_eq!(parse(sent).unwrap(), read);
        assert_eq!(parse(b"[18446744073709551616]").unwrap(), json!(["18446744073709551616"]));
        assert!(parse(b"{\"a\": NaN").is_err() && parse(&[b'['; 100_000]).is_err());
    }

    #[test]
    fn only_what_is_too_deep_is_dropped() {
        for depth in [MAX_DEPTH, 100_000] {
            let value = parse(format!("[{}\"]\"{}, 1]", "[".repeat(depth), "]".repeat(depth)).as_bytes()).unwrap();
            let innermost = (0..MAX_DEPTH).fold(&value, |within, _| &within[0]);
            assert_eq!((innermost, &value[1]), (&json!("[REDACTED:depth-limit]"), &json!(1)));
        }
    }
}
