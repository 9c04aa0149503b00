//! Removing personal data and credentials, by the producers' own rules and at any depth.

use std::{borrow::Cow, sync::LazyLock};

use regex::{Captures, Regex, RegexSet};
use serde_json::Value;

const FIELDS: [&str; 8] = ["email", "phone", "ssn", "api_key", "token", "secret", "password", "user_name"];

/// In the order in which they are applied.
const PATTERNS: [(&str, &str); 8] = [
    ("jwt", r"eyJ[A-Za-z0-9_-]+\.[A-Za-z0-9_-]+\.[A-Za-z0-9_-]+"),
    ("bearer", r"(?i-u)\bbearer\s+[a-z0-9._~+/=-]{16,}"),
    ("sk_key", r"(?-u)\b(?:sk-|(?:praxa|baton)_sk_)[A-Za-z0-9_-]{20,}"),
    ("aws_key", r"AKIA[A-Z0-9]{16}"),
    ("email", r"[A-Za-z0-9._%+-]+@[A-Za-z0-9.-]+\.[A-Za-z]{2,}"),
    ("phone", r"(?-u)(?:\+1[-. ]?)?(?:\(\d{3}\) ?|\b\d{3}[-. ]?)\d{3}[-. ]?\d{4}\b|\+1\d{10}\b"),
    ("cc", r"(?-u)\b\d{13,19}\b"),
    // A result's text is often JSON, whose members the rule for fields would not see.
    (
        "field",
        r#"(?i)("(email|phone|ssn|api_key|token|secret|password|user_name)": ?")(?:[^"\\\[]|\\.)(?:[^"\\]|\\.)*""#,
    ),
];

static ANY: LazyLock<RegexSet> =
    LazyLock::new(|| RegexSet::new(PATTERNS.map(|(_, pattern)| pattern)).expect("valid patterns"));
static EACH: LazyLock<[Regex; 8]> =
    LazyLock::new(|| PATTERNS.map(|(_, pattern)| Regex::new(pattern).expect("a valid pattern")));

#[derive(Clone, Copy, PartialEq)]
pub enum Rules {
    All,
    /// For schemas, where a member named `email` describes an address and holds none.
    TextOnly,
    Under(&'static str),
}

impl Rules {
    pub fn for_member(self, name: &str) -> Self {
        FIELDS.into_iter().find(|field| self == Self::All && name.eq_ignore_ascii_case(field)).map_or(self, Self::Under)
    }
}

pub fn scrub(value: &mut Value, rules: Rules) {
    match (value, rules) {
        (Value::String(text), Rules::Under(field)) => *text = format!("[REDACTED:field-{field}]"),
        (Value::String(text), _) if ANY.is_match(text) => scrub_text(text),
        (Value::Array(items), _) => items.iter_mut().for_each(|item| scrub(item, rules)),
        (Value::Object(members), _) => {
            members.iter_mut().for_each(|(name, member)| scrub(member, rules.for_member(name)))
        }
        _ => {}
    }
}

/// To a tenth of a degree, which is about 11 km.
pub fn blur_places(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(blur_places),
        Value::Object(members) => {
            for (name, member) in members {
                match member.as_f64().filter(|_| name == "latitude" || name == "longitude") {
                    Some(degrees) => *member = ((degrees * 10.0).round() / 10.0).into(),
                    None => blur_places(member),
                }
            }
        }
        _ => {}
    }
}

fn scrub_text(text: &mut String) {
    for ((kind, _), pattern) in PATTERNS.iter().zip(&*EACH) {
        let replacement = |found: &Captures<'_>| match *kind {
            "cc" if !passes_luhn(&found[0]) => found[0].to_owned(),
            "field" => format!("{}[REDACTED:field-{}]\"", &found[1], found[2].to_lowercase()),
            kind => format!("[REDACTED:{kind}]"),
        };
        if let Cow::Owned(scrubbed) = pattern.replace_all(text, replacement) {
            *text = scrubbed;
        }
    }
}

fn passes_luhn(digits: &str) -> bool {
    let weighted = digits.bytes().rev().zip([1, 2].into_iter().cycle()).map(|(digit, weight)| (digit - b'0') * weight);
    weighted.map(|product| u32::from(product / 10 + product % 10)).sum::<u32>() % 10 == 0
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_rule_applies_and_a_second_pass_changes_nothing() {
        let mut value = json!({
            "Token": {"list": ["x", 5]},
            "text": ["eyJa.b.c", "Bearer abcdefghijklmnop", "sk-abcdefghijklmnopqrst", "AKIAABCDEFGHIJKLMNOP", "a@b.io"],
            "digits": "(415) 555-0134, 4155550134, 4111111111111111, 4111111111111112, 2026-12-25, task-force",
            "json": r#"{"password": "a\"b", "item": "mug"}"#,
        });
        let scrubbed = json!({
            "Token": {"list": ["[REDACTED:field-token]", 5]},
            "text": ["[REDACTED:jwt]", "[REDACTED:bearer]", "[REDACTED:sk_key]", "[REDACTED:aws_key]", "[REDACTED:email]"],
            "digits": "[REDACTED:phone], [REDACTED:phone], [REDACTED:cc], 4111111111111112, 2026-12-25, task-force",
            "json": r#"{"password": "[REDACTED:field-password]", "item": "mug"}"#,
        });
        for _ in 0..2 {
            scrub(&mut value, Rules::All);
            assert_eq!(value, scrubbed);
        }
    }
}
