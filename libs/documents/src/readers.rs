//! The libraries that read each format. They may panic, loop or grow, so they run only in a process of their own.

use crate::{Kind, Reading, kind_of};

const LOCKED: &str = "it has a password. Save a copy without one";

/// Text is taken for HTML.
pub(crate) fn read(bytes: &[u8]) -> Result<Reading, String> {
    let text = match kind_of(bytes).0 {
        Kind::Pdf => return read_pdf(bytes),
        Kind::Text(html) => {
            let converter =
                htmd::HtmlToMarkdown::builder().skip_tags(vec!["script", "style", "template", "svg"]).build();
            converter.convert(&html).map_err(|error| error.to_string())
        }
        _ => anydoc::to_markdown_bytes(bytes, None).map_err(|error| match error {
            anydoc::ConvertError::Encrypted => LOCKED.to_owned(),
            other => format!("it cannot be read: {other}"),
        }),
    };
    Ok(Reading { text: text?.replace('\u{c}', "\n"), pages_without_text: Vec::new() })
}

fn read_pdf(bytes: &[u8]) -> Result<Reading, String> {
    let read = pdf_inspector::extract_pages_markdown_mem(bytes, None).map_err(|error| match error {
        pdf_inspector::PdfError::Encrypted => LOCKED.to_owned(),
        other => format!("it cannot be read: {other}"),
    })?;
    let without_text = read.pages.iter().filter(|page| page.needs_ocr && page.markdown.trim().is_empty());
    Ok(Reading {
        pages_without_text: without_text.map(|page| page.page + 1).collect(),
        text: read.pages.iter().map(|page| page.markdown.replace('\u{c}', "\n") + "\u{c}").collect(),
    })
}
