use std::{collections::BTreeMap, num::NonZeroUsize};

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{Dollars, Host, ProviderConfig, ProviderKind};

/// The most that pgvector indexes.
const MAX_DIMENSIONS: usize = 4000;

/// The model that memory and collections are searched by meaning with.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Embedding {
    pub provider: String,
    pub name: String,
    /// The length of its vectors.
    pub dimensions: NonZeroUsize,
    pub input_usd_per_mtok: Dollars,
    /// Some models want words in front, such as `query: `.
    #[serde(default)]
    pub query_prefix: String,
    #[serde(default)]
    pub passage_prefix: String,
    /// A text whose cosine to the query is no higher is not found by meaning.
    #[serde(default = "default_min_similarity")]
    pub min_similarity: f32,
    /// The most texts in one request.
    #[serde(default = "default_batch_size")]
    pub batch_size: NonZeroUsize,
    #[serde(default)]
    pub extra_body: Map<String, Value>,
}

fn default_min_similarity() -> f32 {
    0.25
}

fn default_batch_size() -> NonZeroUsize {
    const { NonZeroUsize::new(32).unwrap() }
}

impl Embedding {
    pub(crate) fn check(&self, providers: &BTreeMap<String, ProviderConfig>) -> Result<(), String> {
        let provider = providers.get(&self.provider).ok_or(format!("there is no [providers.{}]", self.provider))?;
        if provider.kind == ProviderKind::Anthropic || provider.host == Some(Host::Bedrock) {
            Err("its provider must serve OpenAI's /embeddings".to_owned())
        } else if self.dimensions.get() > MAX_DIMENSIONS {
            Err(format!("dimensions may be {MAX_DIMENSIONS} at most"))
        } else if !(0.0..1.0).contains(&self.min_similarity) {
            Err("min_similarity must be from 0 to below 1".to_owned())
        } else if ["model", "input", "encoding_format"].iter().any(|member| self.extra_body.contains_key(*member)) {
            Err("extra_body may not set model, input or encoding_format".to_owned())
        } else {
            Ok(())
        }
    }
}
