//! One call of an OpenAI-compatible `/embeddings`.

use praxa_config::Embedding;
use praxa_run::ModelFault;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Provider, Request, exchange::fit_to_show, fault, hosting, receiving::read_text};

const MAX_ANSWER_BYTES: usize = 64 << 20;

pub struct Vectors {
    /// One for each text, in their order, and each of length 1.
    pub each: Vec<Vec<f32>>,
    pub tokens: Option<u64>,
}

#[derive(Deserialize)]
struct Answer {
    data: Vec<Datum>,
    #[serde(default)]
    usage: Value,
}

#[derive(Deserialize)]
struct Datum {
    /// Gemini leaves out a 0.
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

/// Vectors with the same id can be compared. It is hexadecimal.
pub fn embedder_id(model: &Embedding) -> String {
    praxa_json::canonical_hash(&json!([model.name, model.dimensions, model.passage_prefix, model.extra_body]))[..16]
        .to_owned()
}

impl Provider {
    pub async fn embed(&self, model: &Embedding, texts: &[String]) -> Result<Vectors, ModelFault> {
        let (mut body, mut secrets) = (model.extra_body.clone(), self.secrets.clone());
        body.extend([("model".to_owned(), json!(model.name)), ("input".to_owned(), json!(texts))]);
        let asking = async {
            let (url, body) =
                (hosting::endpoint_of(&self.config, &model.name, "embeddings"), Value::from(body).to_string());
            let response = self.send(url, &Request::default(), body.into_bytes(), &mut secrets).await?;
            let (status, headers) = (response.status(), response.headers().clone());
            let text = read_text(response, MAX_ANSWER_BYTES).await;
            if !status.is_success() {
                return Err(fault::of_status(status, &headers, &text));
            }
            vectors_in(&text, texts.len(), model.dimensions.get()).map_err(fault::permanent)
        };
        asking.await.map_err(|fault| fit_to_show(fault, &secrets))
    }
}

fn vectors_in(text: &str, count: usize, dimensions: usize) -> Result<Vectors, String> {
    let Answer { mut data, usage } = serde_json::from_str(text).map_err(|_| "Its answer is no list of embeddings.")?;
    if data.len() != count {
        return Err(format!("It gave {} vectors for {count} texts.", data.len()));
    }
    data.sort_by_key(|datum| datum.index);
    let each = data.into_iter().map(|Datum { embedding, .. }| {
        let length = embedding.iter().map(|value| value * value).sum::<f32>().sqrt();
        match embedding.len() {
            given if given != dimensions => {
                Err(format!("Its vectors have {given} dimensions, and embedding.dimensions is {dimensions}."))
            }
            _ if !length.is_normal() => Err("It gave a vector that has no direction.".to_owned()),
            _ => Ok(embedding.into_iter().map(|value| value / length).collect()),
        }
    });
    let tokens =
        ["prompt_tokens", "total_tokens"].iter().find_map(|name| usage[name].as_u64().filter(|tokens| *tokens > 0));
    Ok(Vectors { each: each.collect::<Result<_, _>>()?, tokens })
}
