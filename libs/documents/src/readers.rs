//! The libraries that read each format. They may panic, loop or grow, so they run only in a process of their own.

use anydoc::{ConvertError, Format};

use crate::{Kind, Reading, kind_of, workbook};

const MAX_NAMED_PAGES: usize = 20;
const LOCKED: &str = "it has a password. Save a copy without one";

/// Text is taken for HTML.
pub(crate) fn read(bytes: &[u8]) -> Result<Reading, String> {
    let text = match kind_of(bytes).0 {
        Kind::Pdf => return read_pdf(bytes),
        Kind::Text(html, _) => {
            let converter =
                htmd::HtmlToMarkdown::builder().skip_tags(vec!["script", "style", "template", "svg"]).build();
            converter.convert(&html).map_err(|error| error.to_string())
        }
        _ if matches!(Format::from_bytes(bytes), Some(Format::Excel | Format::Ods)) => {
            return workbook::read(bytes).map_err(complaint);
        }
        _ => anydoc::to_markdown_bytes(bytes, None).map_err(complaint),
    };
    Ok(Reading { text: text?.replace('\u{c}', "\n"), warning: None })
}

fn complaint(error: ConvertError) -> String {
    match error {
        ConvertError::Encrypted => LOCKED.to_owned(),
        other => format!("it cannot be read: {other}"),
    }
}

fn read_pdf(bytes: &[u8]) -> Result<Reading, String> {
    let read = pdf_inspector::extract_pages_markdown_mem(bytes, None).map_err(|error| match error {
        pdf_inspector::PdfError::Encrypted => LOCKED.to_owned(),
        other => format!("it cannot be read: {other}"),
    })?;
    let without_text = read.pages.iter().filter(|page| page.needs_ocr && page.markdown.trim().is_empty());
    let named = Vec::from_iter(without_text.clone().take(MAX_NAMED_PAGES).map(|page| (page.page + 1).to_string()));
    let more = if without_text.count() > MAX_NAMED_PAGES { " and more" } else { "" };
    Ok(Reading {
        warning: (!named.is_empty())
            .then(|| format!("these pages have no text that can be read: {}{more}", named.join(", "))),
        text: read.pages.iter().map(|page| page.markdown.replace('\u{c}', "\n") + "\u{c}").collect(),
    })
}
