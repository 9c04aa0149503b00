//! The parts of a prompt, and the limits on its files.

use praxa_run::events::{PromptMessage, PromptPart, prompt_part};

/// Of one run. In base64 this stays under providers' limits on a request.
pub const MAX_FILE_BYTES: u64 = 20 << 20;
pub const MAX_FILES: usize = 100;

pub fn text_part(text: String) -> PromptPart {
    PromptPart { kind: Some(prompt_part::Kind::Text(text)) }
}

pub fn file_bytes(messages: &[PromptMessage]) -> u64 {
    let sizes = messages.iter().flat_map(|message| &message.parts).map(|part| match &part.kind {
        // A small document can hold a long text.
        Some(prompt_part::Kind::File(file)) if file.is_document => {
            file.bytes.max(file.text_size.unwrap_or_default().typical * 4)
        }
        Some(prompt_part::Kind::File(file)) => file.bytes,
        _ => 0,
    });
    sizes.sum()
}
