//! Reading a provider's answer, frame by frame.

use std::{io, time::Duration};

use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use praxa_config::ProviderKind;
use praxa_json::text::root_cause;
use praxa_run::{ModelFault, Progress, events::FinishReason};
use reqwest::{Response, header::CONTENT_TYPE};
use sse_stream::SseStream;
use tokio::time::timeout;

use crate::{
    Reply, anthropic, fault, hosting, openai,
    reply::{self, Decoder, Meter},
    responses,
};

/// Frames wrap each token in some 300 bytes, so this is above 128,000 tokens.
const MAX_STREAM_BYTES: usize = 64 << 20;

pub(crate) async fn receive(
    kind: ProviderKind,
    response: Response,
    max_output_tokens: u64,
    meter: &mut Meter,
    on_progress: &mut impl FnMut(Progress),
) -> Result<Reply, ModelFault> {
    let mut decoder: Box<dyn Decoder> = match kind {
        ProviderKind::Openai => Box::<openai::Frames>::default(),
        ProviderKind::OpenaiResponses => Box::<responses::Frames>::default(),
        ProviderKind::Anthropic => Box::<anthropic::Frames>::default(),
    };
    let (mut frames, mut broke_off) = (frames(response), None);
    while !meter.ended && !meter.is_cut && broke_off.is_none() {
        let Some(frame) = frames.next().await else { break };
        match frame.as_deref().map(str::trim) {
            Ok("") => {}
            Ok("[DONE]") => meter.ended = true,
            Ok(json) => {
                let frame = praxa_json::parse_upstream(json).map_err(|_| fault::interrupted("a frame is not JSON"))?;
                decoder.take(frame, json, meter)?;
            }
            Err(error) => broke_off = Some(root_cause(error)),
        }
        meter.take_progress().into_iter().for_each(&mut *on_progress);
    }
    // The connection can be used again only once its body has been read to the end. The reply need not wait.
    tokio::spawn(async move { _ = timeout(Duration::from_millis(20), frames.next()).await });

    let (mut parts, mut finish_reason) = decoder.finish();
    // llama.cpp calls such a response completed.
    if kind == ProviderKind::OpenaiResponses && meter.tokens.output == Some(max_output_tokens) {
        finish_reason =
            finish_reason.map(|reason| if reason == FinishReason::Stop { FinishReason::Length } else { reason });
    }
    if meter.is_cut {
        meter.cut(&mut parts);
        finish_reason = Some(FinishReason::Length);
    }
    if finish_reason.is_none() && !meter.ended {
        return Err(fault::interrupted(&broke_off.unwrap_or_else(|| "it ended before the reply did".to_owned())));
    }
    reply::assemble(parts, finish_reason.unwrap_or_default(), meter.tokens, max_output_tokens)
}

fn frames(response: Response) -> BoxStream<'static, io::Result<String>> {
    let is =
        |kind: &str| response.headers().get(CONTENT_TYPE).is_some_and(|is| is.as_bytes().starts_with(kind.as_bytes()));
    if is("application/json") {
        // Errors come this way, and so do whole replies from servers that cannot stream.
        return futures::stream::once(async { Ok(read_text(response, MAX_STREAM_BYTES).await) }).fuse().boxed();
    }
    let (is_binary, mut received) = (is("application/vnd.amazon.eventstream"), 0);
    let bytes = response.bytes_stream().map_err(|error| io::Error::other(error.without_url())).map(move |chunk| {
        received += chunk.as_ref().map_or(0, |bytes| bytes.len());
        if received > MAX_STREAM_BYTES { Err(io::Error::other("it is larger than 64 MiB")) } else { chunk }
    });
    if is_binary {
        return hosting::bedrock_frames(bytes).boxed();
    }
    let events = SseStream::from_bytes_stream(bytes);
    events
        .map(|event| Ok(event.map_err(|error| io::Error::other(root_cause(&error)))?.data.unwrap_or_default()))
        .boxed()
}

pub(crate) async fn read_text(mut response: Response, max_bytes: usize) -> String {
    let mut bytes = Vec::new();
    while bytes.len() < max_bytes
        && let Ok(Some(chunk)) = response.chunk().await
    {
        bytes.extend_from_slice(&chunk);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
