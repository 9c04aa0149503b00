//! Which of a run's files go to its model whole.

use praxa_config::Config;
use praxa_run::{
    events::{Delivery, FileForm, Price, PromptFile, Proposer, TokenCount, Tokens, prompt_part},
    library::{self, READ, SEARCH},
    money,
};

use super::Submission;

/// Of a model whose window is not configured.
const ASSUMED_WINDOW: u64 = 128_000;
/// An outline and a search would cost as much.
const ALWAYS_WHOLE_TOKENS: u64 = 1000;
/// A PDF with more is looked things up in, however little its pages say.
const MAX_PAGES_AS_TEXT: u32 = 50;

/// The smallest go first, so that most go whole.
pub fn fit_files(config: &Config, submission: &mut Submission) {
    let terms = &mut submission.terms;
    let window = terms
        .models
        .iter()
        .map(|model| model.context_tokens)
        .filter(|tokens| *tokens > 0)
        .min()
        .unwrap_or(ASSUMED_WINDOW);
    let prices = terms.pricing.iter().flat_map(|pricing| &pricing.models);
    let price = Price { input: prices.map(|price| price.input).max().unwrap_or(0), ..Price::default() };
    let (cost, cap) = (
        |input| money::cost(price, Tokens { input, ..Tokens::default() }),
        terms.budget.unwrap_or_default().cap_micros,
    );
    // Every step sends them again.
    let fits = |size: TokenCount| {
        size.typical <= window / 2 && cost(size.typical) <= cap / 4 && cost(size.conservative) <= cap / 4 * 3
    };
    let can_look_up = terms.proposer() == Proposer::Unspecified
        && terms.limits.is_some_and(|limits| limits.max_steps > 1)
        && !(library::is_denied(terms, SEARCH) && library::is_denied(terms, READ));
    let mut models = terms.models.iter().filter_map(|model| config.models.get(&model.id));
    let reads_pdfs = models.any(|model| praxa_providers::reads_pdfs(config, model));

    let parts = terms.prompt.iter_mut().flat_map(|prompt| &mut prompt.messages).flat_map(|message| &mut message.parts);
    let files = parts
        .filter_map(|part| if let Some(prompt_part::Kind::File(file)) = &mut part.kind { Some(file) } else { None });
    let mut files: Vec<&mut PromptFile> = files.collect();
    files.sort_by_key(|file| (file.form() != FileForm::Image, file.size.unwrap_or_default().typical));
    let (mut taken, mut warnings) = (TokenCount::default(), Vec::new());
    for file in files {
        let (is_pdf, fits) = (file.form() == FileForm::Pdf, |size: Option<TokenCount>| {
            fits(money::total([taken, size.unwrap_or_default()]))
        });
        let is_small = |size: TokenCount| size.typical <= ALWAYS_WHOLE_TOKENS;
        let delivery = match file.text_size {
            _ if is_pdf && reads_pdfs && fits(file.size) => Delivery::Unspecified,
            None if is_pdf && !file.outline.is_empty() => Delivery::Nothing,
            Some(size) if can_look_up && !is_small(size) && (!fits(Some(size)) || file.pages > MAX_PAGES_AS_TEXT) => {
                Delivery::Outline
            }
            Some(_) if is_pdf => Delivery::Text,
            _ => Delivery::Unspecified,
        };
        file.set_delivery(delivery);
        taken = money::total([taken, library::size_as_sent(file)]);
        if delivery == Delivery::Nothing {
            let obstacle =
                if reads_pdfs { "is too large to go whole" } else { "cannot go whole, since the model reads no PDFs" };
            warnings.push(format!("The model does not get {:?}. It {obstacle}, and {}.", file.name, file.outline));
        }
    }
    warnings.iter().for_each(|message| submission.warn("file_unreadable", message));
}
