//! Shortening text, and showing it so that what a person reads is what is there.

use std::{borrow::Cow, fmt::Write};

/// At most `max_chars` characters, ending in an ellipsis if any were dropped.
pub fn clip(text: &str, max_chars: usize) -> String {
    if text.chars().nth(max_chars).is_none() {
        return text.to_owned();
    }
    text.chars().take(max_chars.saturating_sub(1)).chain(['…']).collect()
}

/// The text if it fits, else its start and a hash of the whole, so that distinct names stay distinct.
pub fn shorten_name(name: &str, max_chars: usize) -> String {
    if name.chars().nth(max_chars).is_none() { name.to_owned() } else { with_hash(name, name, max_chars) }
}

/// As much of `stem` as fits before a short hash of `identity`.
pub fn with_hash(stem: &str, identity: &str, max_chars: usize) -> String {
    let suffix = format!("_{}", &crate::sha256_hex(identity)[..10]);
    stem.chars().take(max_chars - suffix.len()).chain(suffix.chars()).collect()
}

/// An error's innermost cause. The outer ones of an HTTP client quote the URL, which may hold a key.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source()).last().map(ToString::to_string).unwrap_or_default()
}

/// Writes every control, direction and invisible character as a `\u` escape.
pub fn visible(text: &str) -> Cow<'_, str> {
    escape_where(text, |character| steers_display(character) || is_invisible(character))
}

/// Like [`visible`] for running text, which keeps its lines, tabs and the joiners that emoji and some scripts need.
pub fn harmless(text: &str) -> Cow<'_, str> {
    escape_where(text, |character| steers_display(character) && !matches!(character, '\n' | '\t'))
}

fn steers_display(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// Unicode's default-ignorable code points, and the annotation characters, which also draw nothing.
fn is_invisible(character: char) -> bool {
    matches!(character,
        '\u{AD}' | '\u{34F}' | '\u{61C}' | '\u{115F}' | '\u{1160}' | '\u{17B4}' | '\u{17B5}' | '\u{180B}'..='\u{180F}'
        | '\u{200B}'..='\u{200F}' | '\u{2060}'..='\u{206F}' | '\u{3164}' | '\u{FE00}'..='\u{FE0F}' | '\u{FEFF}'
        | '\u{FFA0}' | '\u{FFF0}'..='\u{FFFB}' | '\u{1BCA0}'..='\u{1BCA3}' | '\u{1D173}'..='\u{1D17A}'
        | '\u{E0000}'..='\u{E0FFF}')
}

fn escape_where(text: &str, needs_escape: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.contains(&needs_escape) {
        return Cow::Borrowed(text);
    }
    let mut out = String::with_capacity(text.len() + 16);
    for character in text.chars() {
        if needs_escape(character) {
            for unit in character.encode_utf16(&mut [0; 2]) {
                _ = write!(out, "\\u{unit:04x}");
            }
        } else {
            out.push(character);
        }
    }
    Cow::Owned(out)
}

/// Millionths of a dollar, exactly, with no more places than that takes: `$1.50`, `$0.0004`.
pub fn dollars(micros: impl Into<i128>) -> String {
    let micros = micros.into();
    let (sign, size) = (if micros < 0 { "-" } else { "" }, micros.unsigned_abs());
    let places = format!("{:06}", size % 1_000_000);
    format!("{sign}${}.{:0<2}", size / 1_000_000, places.trim_end_matches('0'))
}

/// A spreadsheet would run a cell that starts like a formula, so such a cell gets an apostrophe in front.
pub fn csv_cell(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    if text.contains([',', '"', ';', '\t', '\n', '\r']) {
        format!("\"{guard}{}\"", text.replace('"', "\"\""))
    } else {
        format!("{guard}{text}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hidden_characters_are_spelt_out() {
        assert_eq!(visible("a\u{202e}b\u{1b}[2J\n\u{200b}\u{e0041}é"), r"a\u202eb\u001b[2J\u000a\u200b\udb40\udc41é");
        assert_eq!(harmless("👩\u{200d}💻\n\r\u{9b}"), "👩\u{200d}💻\n\\u000d\\u009b");
    }

    #[test]
    fn shortening_counts_characters() {
        assert_eq!(clip("éééé", 4), "éééé");
        assert_eq!(clip("ééééé", 4), "ééé…");
        let (one, other) = (shorten_name(&"é".repeat(200), 128), shorten_name(&"é".repeat(201), 128));
        assert_eq!(one.chars().count(), 128);
        assert_ne!(one, other);
    }

    #[test]
    fn cells_cannot_become_formulas_or_further_cells() {
        let cells = ["=1+1", " @SUM(A1)", "a,b", "say \"x\"", "a;=1", "0.50"].map(csv_cell);
        assert_eq!(cells, ["'=1+1", "' @SUM(A1)", "\"a,b\"", "\"say \"\"x\"\"\"", "\"a;=1\"", "0.50"]);
    }

    #[test]
    fn dollars_are_exact() {
        assert_eq!([0, 1_500_000, 400, -1_234_100].map(super::dollars), ["$0.00", "$1.50", "$0.0004", "-$1.2341"]);
    }
}
