//! The images and files in a client's messages.

use std::time::Duration;

use axum::http::header::CONTENT_TYPE;
use data_url::DataUrl;
use praxa_contract::Problem;
use praxa_service::Result;
use serde_json::Value;

use crate::{Gateway, admission::prompt::MAX_FILE_BYTES, principal::Principal};

const FETCH_TIMEOUT: Duration = Duration::from_secs(15);

impl Gateway {
    /// Returns the file's id.
    pub(super) async fn file_of_part(&self, principal: &Principal, path: &str, part: &Value) -> Result<String> {
        let refuse = |complaint: String| Problem::invalid_field(path, complaint);
        // The Responses API does not nest these members.
        let file = part.get("file").unwrap_or(part);
        if let Some(id) = file["file_id"].as_str() {
            return Ok(id.to_owned());
        }
        let url = [&part["image_url"]["url"], &part["image_url"], &file["file_data"], &file["file_url"]]
            .into_iter()
            .find_map(Value::as_str);
        let url = url.ok_or_else(|| refuse("must be a text, image_url or file part".to_owned()))?;
        let (media_type, bytes) = match DataUrl::process(url) {
            Ok(data) => {
                let (bytes, _) = data.decode_to_vec().map_err(|_| refuse("its data is not base64".to_owned()))?;
                (data.mime_type().to_string(), bytes)
            }
            Err(_) => self
                .download(url)
                .await
                .map_err(|cause| refuse(format!("it cannot be fetched: {}", cause.root_cause())))?,
        };
        let media_type = praxa_json::text::clip(media_type.split(';').next().unwrap_or_default().trim(), 128);
        if bytes.is_empty() {
            return Err(refuse("it is empty".to_owned()).into());
        }
        let name = praxa_json::text::visible(file["filename"].as_str().unwrap_or("image"));
        self.catalog
            .files
            .store_inline(&principal.caller, &praxa_json::text::clip(&name, 255), &media_type, &bytes)
            .await
    }

    async fn download(&self, url: &str) -> anyhow::Result<(String, Vec<u8>)> {
        let (url, client) = self.egress.client_for(url)?;
        let mut response = client.get(url).timeout(FETCH_TIMEOUT).send().await.map_err(reqwest::Error::without_url)?;
        anyhow::ensure!(response.status().is_success(), "it answered HTTP {}", response.status().as_u16());
        let media_type =
            response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default().to_owned();
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            bytes.extend_from_slice(&chunk);
            anyhow::ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is larger than 20 MiB");
        }
        Ok((media_type, bytes))
    }
}
