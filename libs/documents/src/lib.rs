//! What a file is, and its text. Its bytes decide, and a name or a declared type only tells HTML from other text.

mod isolation;
mod readers;
mod workbook;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
pub use isolation::{COMMAND, read_apart, serve};
use serde::{Deserialize, Serialize};

pub const SUPPORTED: &str = "a model reads text, HTML, PDF, office documents, PNG, JPEG, GIF and WebP";

#[derive(Debug, PartialEq)]
pub enum Kind {
    Image,
    Pdf,
    /// An office document, or an archive that may be one.
    Office,
    /// As UTF-8, with the code page that it was guessed to be in.
    Text(String, Option<&'static str>),
    Other,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    /// Markdown. A PDF's has a form feed after each page.
    pub text: String,
    /// What the text lacks.
    pub warning: Option<String>,
}

/// With the name of its encoding. `None` if it is no text.
pub fn decode(bytes: &[u8]) -> Option<(String, &'static str)> {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(bytes, true);
    let (text, encoding, is_broken) = detector.guess(None, Utf8Detection::Allow).decode(bytes);
    (!is_broken && !text.contains('\0')).then(|| (text.into_owned(), encoding.name()))
}

/// With the media type that its signature gives.
pub fn kind_of(bytes: &[u8]) -> (Kind, Option<&'static str>) {
    let signed = infer::get(bytes).filter(|kind| kind.matcher_type() != infer::MatcherType::Text);
    match (signed.map(|kind| kind.mime_type()), anydoc::Format::from_bytes(bytes)) {
        (known @ Some("application/pdf"), _) => (Kind::Pdf, known),
        // A text can begin with the letters of a signature, or tell of one.
        (known, format) => match decode(bytes) {
            _ if matches!(known, Some("image/png" | "image/jpeg")) => (Kind::Image, known),
            Some((text, encoding)) if format != Some(anydoc::Format::Rtf) => {
                (Kind::Text(text, Some(encoding).filter(|it| !it.starts_with("UTF"))), None)
            }
            _ if matches!(known, Some("image/gif" | "image/webp")) => (Kind::Image, known),
            _ if format == Some(anydoc::Format::Pdf) => (Kind::Pdf, Some("application/pdf")),
            // One with a password is in Microsoft's older container.
            _ if format.is_some() || bytes.starts_with(b"\xd0\xcf\x11\xe0") => (Kind::Office, known),
            _ => (Kind::Other, known),
        },
    }
}

/// A page, and not some other text that begins with a tag.
pub fn is_html(text: &str) -> bool {
    let start = text.trim_start().bytes().take(14).map(|byte| byte.to_ascii_lowercase());
    [&b"<!doctype html"[..], b"<html"]
        .iter()
        .any(|opening| start.clone().take(opening.len()).eq(opening.iter().copied()))
}
