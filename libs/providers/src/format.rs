//! From a request to the bytes of its body, for sending it and for showing later what was sent.

use praxa_config::{Host, ProviderKind};
use praxa_run::events::SentRequest;
use serde::{Deserialize, Serialize};

use crate::{Request, anthropic, openai, responses};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Format {
    pub kind: ProviderKind,
    pub host: Option<Host>,
}

impl Format {
    pub(crate) fn body(self, request: &Request) -> Vec<u8> {
        match self.kind {
            ProviderKind::Openai => openai::body(request),
            ProviderKind::OpenaiResponses => responses::body(request),
            ProviderKind::Anthropic => anthropic::body(request, self.host),
        }
    }

    /// Changes the request as its call did, and returns its body.
    pub fn body_as_sent(self, request: &mut Request, sent: &SentRequest) -> Vec<u8> {
        // One that fits no model was never sent, and is shown as it is.
        _ = request.fit();
        if sent.without_reasoning {
            request.forget_reasoning();
        }
        if sent.without_result_images {
            request.drop_result_images();
        }
        request.output_schema.take_if(|_| sent.without_schema);
        self.body(request)
    }
}
