//! What a model call may cost, and what it did.

use crate::events::{CapSource, Model, Price, Pricing, TokenCount, Tokens};

const MILLION: u128 = 1_000_000;

/// For an image, or a page of a PDF. Providers count these by rules of their own, and say so only afterwards.
pub const PICTURE_TOKENS: TokenCount = TokenCount { typical: 1600, conservative: 5000 };

/// A call that could not say this many tokens is not worth its input.
pub const MIN_USEFUL_OUTPUT_TOKENS: u64 = 16;

/// Rounded up to a whole micro.
pub fn cost(price: Price, tokens: Tokens) -> u64 {
    let total = [
        (tokens.input, price.input),
        (tokens.output, price.output),
        (tokens.cache_read, price.cache_read),
        (tokens.cache_write, price.cache_write),
    ]
    .into_iter()
    .fold(0_u128, |total, (count, rate)| total.saturating_add(u128::from(count) * u128::from(rate)));
    u64::try_from(total.div_ceil(MILLION)).unwrap_or(u64::MAX)
}

/// The prices of the model's tiers that this much input reaches, the lowest tier first.
pub fn tiers(pricing: &Pricing, model: &Model, input_tokens: u64) -> impl Iterator<Item = Price> {
    let tiers = pricing.tiers.get(&model.id).into_iter().flat_map(|listed| &listed.tiers);
    tiers.filter(move |tier| input_tokens > tier.above_input_tokens).filter_map(|tier| tier.price)
}

/// The price with every kind of input at the dearest kind's rate, since we cannot know which the provider will report.
pub fn at_dearest_input(price: Price) -> Price {
    Price { input: price.input.max(price.cache_read).max(price.cache_write), ..price }
}

/// How many output tokens `micros` pays for after this input, if it pays for the input.
pub fn affordable_output(price: Price, input_tokens: u64, micros: u64) -> Option<u64> {
    let input = u128::from(input_tokens) * u128::from(at_dearest_input(price).input);
    let left = (u128::from(micros) * MILLION).checked_sub(input)?;
    Some(left.checked_div(price.output.into()).and_then(|tokens| tokens.try_into().ok()).unwrap_or(u64::MAX))
}

pub fn all_input(tokens: Tokens) -> u64 {
    tokens.input.saturating_add(tokens.cache_read).saturating_add(tokens.cache_write)
}

pub fn total(counts: impl IntoIterator<Item = TokenCount>) -> TokenCount {
    counts.into_iter().fold(TokenCount::default(), |sum, count| TokenCount {
        typical: sum.typical + count.typical,
        conservative: sum.conservative + count.conservative,
    })
}

/// Counts texts without a tokenizer. English prose takes about four bytes a token, and no text takes less than one;
/// the conservative count allows lower-case letters and spaces two.
pub fn count_tokens<'a>(texts: impl IntoIterator<Item = &'a str>) -> TokenCount {
    /// Role markers and the like, which providers add around each text.
    const FRAMING: u64 = 8;
    texts.into_iter().fold(TokenCount::default(), |count, text| {
        let bytes = text.len() as u64;
        let prose = text.bytes().filter(|byte| byte.is_ascii_lowercase() || *byte == b' ').count() as u64;
        TokenCount {
            typical: count.typical + bytes.div_ceil(4) + FRAMING / 2,
            conservative: count.conservative + bytes - prose / 2 + FRAMING,
        }
    })
}

/// To follow an amount, and a comma.
pub fn origin_of_cap(source: CapSource) -> &'static str {
    match source {
        CapSource::Request => "which its request set",
        CapSource::Agent => "which its agent sets",
        CapSource::Default => "which is the default for a run that sets none",
        CapSource::Parent => "which is its share of its parent's",
        CapSource::Credit => "which is all that was left of the tenant's credit",
        CapSource::DailyCap => "which is all that was left of its key's daily cap",
        CapSource::MonthlyCap => "which is all that was left of its key's monthly cap",
        CapSource::Budget => "which is all that was left of a budget that binds it",
        CapSource::Batch => "which is all that was left of its batch's total",
        CapSource::Unspecified => "which is all that it was allowed",
    }
}
