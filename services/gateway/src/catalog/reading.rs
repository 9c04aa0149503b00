//! What an uploaded file is, what its text is, and what each would cost a model.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use praxa_contract::{ErrorCode, Problem};
use praxa_documents::{Kind, SUPPORTED};
use praxa_json::text::{clip, visible};
use praxa_run::{
    events::{FileForm, TokenCount},
    money,
};
use praxa_service::{Failure, Result};
use regex::bytes::Regex;
use tokio::{sync::Semaphore, task::spawn_blocking, time::timeout};

/// Assumed of a PDF that cannot be read, and whose pages are hidden in compressed objects.
const BYTES_PER_PAGE: usize = 30_000;
const READERS: usize = 2;
const MAX_WAIT: Duration = Duration::from_secs(25);

#[derive(Default)]
pub struct Reading {
    pub media_type: String,
    pub sha256: String,
    pub form: FileForm,
    pub unusable: Option<String>,
    pub warning: Option<String>,
    /// When it goes whole.
    pub size: TokenCount,
    /// Unless that is its bytes.
    pub own_text: Option<String>,
    pub is_document: bool,
    pub text_size: Option<TokenCount>,
    pub pages: Option<u32>,
    /// Or why a PDF has no text.
    pub outline: String,
}

/// A tenant has one reader at a time, so that its slow files hold up no other's.
pub struct Readers {
    all: Semaphore,
    turns: Mutex<HashMap<String, Weak<Semaphore>>>,
}

impl Default for Readers {
    fn default() -> Self {
        Self { all: Semaphore::new(READERS), turns: Mutex::default() }
    }
}

fn is_textual(media_type: &str) -> bool {
    let endings = ["json", "jsonl", "/xml", "+xml", "yaml", "toml", "sql", "javascript"];
    media_type.starts_with("text/") || endings.iter().any(|ending| media_type.ends_with(ending))
}

fn guessed_pages(pdf: &[u8]) -> usize {
    static PAGE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?-u)/Type\s*/Page\b").expect("a valid pattern"));
    Some(PAGE.find_iter(pdf).count()).filter(|pages| *pages > 0).unwrap_or(pdf.len().div_ceil(BYTES_PER_PAGE))
}

impl Readers {
    pub async fn read(&self, tenant: &str, name: &str, declared: &str, bytes: &[u8]) -> Result<Reading> {
        let copy = bytes.to_vec();
        let sniffing = spawn_blocking(move || (praxa_documents::kind_of(&copy), praxa_json::sha256_hex(&copy)));
        let ((kind, signed), sha256) = sniffing.await.map_err(Failure::internal)?;
        let named = mime_guess::from_path(name).first_or_octet_stream().essence_str().to_owned();
        let mut reading = Reading {
            media_type: signed.unwrap_or(declared).to_owned(),
            sha256,
            form: FileForm::Text,
            ..Reading::default()
        };
        if let Kind::Text(_, Some(guess)) = kind {
            reading.warning = Some(format!(
                "its encoding was guessed to be {guess}. If a letter or a sign is wrong, save it as UTF-8"
            ));
        }
        let read = match kind {
            Kind::Image => return Ok(Reading { form: FileForm::Image, size: money::PICTURE_TOKENS, ..reading }),
            // Earlier releases took such a text.
            Kind::Other
                if is_textual(declared)
                    && signed.is_none()
                    && let Ok(text) = str::from_utf8(bytes) =>
            {
                return reading.with_text(text.to_owned(), name, false).await;
            }
            Kind::Other => {
                Err(format!("it is {}, and {SUPPORTED}", signed.unwrap_or("neither text nor a format that is known")))
            }
            Kind::Text(text, _) if !praxa_documents::is_html(&text) && ![declared, &named].contains(&"text/html") => {
                reading.media_type =
                    [declared, &named].into_iter().find(|it| is_textual(it)).unwrap_or("text/plain").to_owned();
                let differs = str::from_utf8(bytes).is_err();
                return reading.with_text(text, name, differs).await;
            }
            Kind::Text(..) => {
                "text/html".clone_into(&mut reading.media_type);
                self.read_apart(tenant, bytes).await?
            }
            Kind::Office | Kind::Pdf => self.read_apart(tenant, bytes).await?,
        };
        let is_pdf = signed == Some("application/pdf");
        let pages =
            read.as_ref().ok().map(|it| it.text.matches(praxa_search::PAGE_BREAK).count()).filter(|pages| *pages > 0);
        let empty =
            if is_pdf { "it is a scan, or has no text for another reason. Run OCR on it" } else { "it has no text" };
        match read.and_then(|read| if read.text.trim().is_empty() { Err(empty.to_owned()) } else { Ok(read) }) {
            Ok(read) => {
                reading.warning = read.warning.or(reading.warning);
                reading.is_document = true;
                reading = reading.with_text(read.text, name, true).await?;
            }
            Err(why) => {
                // A reader's message may quote the file.
                let why = clip(&visible(&why), 300);
                if is_pdf {
                    (reading.warning, reading.outline) = (Some(why.clone()), why);
                } else {
                    (reading.form, reading.unusable) = (FileForm::Unspecified, Some(why));
                }
            }
        }
        if is_pdf {
            (reading.form, reading.pages) = (FileForm::Pdf, pages.map(|pages| pages as u32));
            reading.size =
                money::total(std::iter::repeat_n(money::PICTURE_TOKENS, pages.unwrap_or_else(|| guessed_pages(bytes))));
        }
        Ok(reading)
    }

    async fn read_apart(&self, tenant: &str, bytes: &[u8]) -> Result<Result<praxa_documents::Reading, String>> {
        let turn = {
            let mut turns = self.turns.lock();
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns.get(tenant).and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(Semaphore::new(1)));
            turns.insert(tenant.to_owned(), Arc::downgrade(&turn));
            turn
        };
        let busy = |_| {
            Problem::new(ErrorCode::RateLimited, "Other documents are being read. Send this one again.")
                .retry_after(2000)
        };
        let _places =
            timeout(MAX_WAIT, async { (turn.acquire().await, self.all.acquire().await) }).await.map_err(busy)?;
        praxa_documents::read_apart(bytes).await.map_err(Failure::internal)
    }
}

impl Reading {
    async fn with_text(self, text: String, name: &str, is_own: bool) -> Result<Self> {
        let name = name.to_owned();
        let measuring = spawn_blocking(move || {
            let mut outline = praxa_search::outline(&praxa_search::passages(&text, &name, self.is_document));
            outline.extend(self.warning.iter().map(|warning| format!("\nNote that {warning}.")));
            let numbered = self.is_document.then(|| praxa_search::with_page_numbers(&text));
            let size = money::count_tokens([numbered.as_deref().unwrap_or(&text)]);
            Self { size, outline, text_size: Some(size), own_text: is_own.then_some(text), ..self }
        });
        measuring.await.map_err(Failure::internal)
    }
}
