//! A request, in no provider's form.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use praxa_config::{ProviderKind, Quirks};
use secrecy::SecretString;
use serde::Serialize;
use serde_json::{Map, Value, value::RawValue};

#[derive(Default)]
pub struct Request {
    /// What the provider calls the model.
    pub model: String,
    pub instructions: String,
    pub messages: Vec<Message>,
    pub tools: Vec<ToolSpec>,
    pub max_output_tokens: u64,
    pub require_tool_call: bool,
    pub one_call_at_a_time: bool,
    /// What the answer must fit, for providers that can hold a model to it.
    pub output_schema: Option<Value>,
    /// The last answer did not fit, and mending it takes no tools.
    pub is_repair: bool,
    /// The caller's members, such as `temperature`, under their names in Chat Completions.
    pub sampling: Map<String, Value>,
    /// The operator's members, which win over the caller's and the table's.
    pub extra_body: Map<String, Value>,
    pub quirks: Quirks,
    /// The tenant's key, to use instead of the operator's.
    pub own_key: Option<SecretString>,
    /// Empty when nothing is being traced.
    pub traceparent: String,
}

/// Whether a caller may set this member for a model of this kind. The table can still leave it out.
pub fn takes_sampling(kind: ProviderKind, member: &str) -> bool {
    kind != ProviderKind::Anthropic || matches!(member, "temperature" | "top_p" | "stop")
}

impl Request {
    /// Makes it one that the model takes, or says why none would do.
    pub(crate) fn fit(&mut self) -> Result<(), String> {
        let quirks = &self.quirks;
        for message in &mut self.messages {
            match message {
                Message::User(parts) => parts.iter().try_for_each(|part| part.check(quirks))?,
                Message::Results(results) => {
                    results.iter_mut().for_each(|result| result.keep_images(quirks.max_image_bytes))
                }
                Message::Assistant(_) => {}
            }
        }
        let mut say = |text: &str| self.messages.push(Message::User(vec![UserPart::Text(text.to_owned())]));
        if self.require_tool_call && !quirks.forced_tool_calls {
            self.require_tool_call = false;
            say("Reply by calling a tool.");
        }
        if !quirks.prefill && matches!(self.messages.last(), Some(Message::Assistant(_))) {
            self.messages.push(Message::User(vec![UserPart::Text("Go on.".to_owned())]));
        }
        self.sampling.retain(|name, _| !quirks.omit.contains(name));
        Ok(())
    }

    /// Takes out what the model signed earlier. False if there was nothing.
    pub fn forget_reasoning(&mut self) -> bool {
        let mut had_any = false;
        for message in &mut self.messages {
            let Message::Assistant(parts) = message else { continue };
            parts.retain_mut(|part| {
                had_any |= matches!(part, AssistantPart::Call(call) if call.native.is_some());
                had_any |= matches!(part, AssistantPart::Native(_));
                if let AssistantPart::Call(call) = part {
                    call.native = None;
                }
                !matches!(part, AssistantPart::Native(_))
            });
        }
        had_any
    }

    /// False if no result had any.
    pub(crate) fn drop_result_images(&mut self) -> bool {
        let mut had_any = false;
        for message in &mut self.messages {
            let Message::Results(results) = message else { continue };
            had_any |= results.iter().any(|result| !result.images.is_empty());
            results.iter_mut().for_each(|result| result.keep_images(0));
        }
        had_any
    }

    /// Most open servers cannot call a tool while they are held to a schema, so they get one or the other.
    pub(crate) fn schema_and_tools(&self) -> (Option<&Value>, &[ToolSpec]) {
        match &self.output_schema {
            Some(schema) if self.quirks.response_format_with_tools => (Some(schema), &self.tools),
            Some(schema) if self.tools.is_empty() || self.is_repair => (Some(schema), &[]),
            _ => (None, &self.tools),
        }
    }

    /// Applies the table's members and the operator's to a format's own, and writes the body.
    ///
    /// The tools are most of a body, and the same in every call, so their schemas are copied in as they are written.
    pub(crate) fn encode(&self, mut body: Value, tools: &[impl Serialize]) -> Vec<u8> {
        #[derive(Serialize)]
        struct Body<'a, T> {
            #[serde(flatten)]
            members: &'a Map<String, Value>,
            #[serde(skip_serializing_if = "<[T]>::is_empty")]
            tools: &'a [T],
        }
        let members = body.as_object_mut().expect("a body is a JSON object");
        members.retain(|name, _| !self.quirks.omit.contains(name) || self.extra_body.contains_key(name));
        if tools.is_empty() {
            // Providers refuse these in a request without tools.
            members.retain(|name, _| name != "tool_choice" && name != "parallel_tool_calls");
        } else {
            members.extend(
                self.quirks.with_tools.clone().into_iter().filter(|(name, _)| !self.extra_body.contains_key(name)),
            );
        }
        serde_json::to_vec(&Body { members, tools }).expect("it is JSON")
    }
}

/// Sets members over those of an object.
pub(crate) fn merge<'a>(target: &mut Value, members: impl IntoIterator<Item = (&'a String, &'a Value)>) {
    for (name, value) in members {
        target[name] = value.clone();
    }
}

pub enum Message {
    User(Vec<UserPart>),
    Assistant(Vec<AssistantPart>),
    /// One for each call of the assistant message before, in the calls' order.
    Results(Vec<ToolResult>),
}

#[derive(Clone)]
pub enum UserPart {
    Text(String),
    Image(Image),
    Pdf { name: String, base64: String },
}

impl UserPart {
    pub fn image(media_type: &str, bytes: &[u8]) -> Self {
        Self::Image(Image { media_type: media_type.to_owned(), base64: BASE64_STANDARD.encode(bytes) })
    }

    pub fn pdf(name: &str, bytes: &[u8]) -> Self {
        Self::Pdf { name: name.to_owned(), base64: BASE64_STANDARD.encode(bytes) }
    }

    fn check(&self, quirks: &Quirks) -> Result<(), String> {
        match self {
            Self::Pdf { name, .. } if !quirks.pdfs => Err(format!("It reads no PDFs, and {name:?} is one.")),
            Self::Image(_) if quirks.max_image_bytes == 0 => Err("It reads no images.".to_owned()),
            Self::Image(image) if image.base64.len() > quirks.max_image_bytes => {
                let (has, most) = (image.base64.len() / 4 * 3, quirks.max_image_bytes / 4 * 3);
                Err(format!("An image has {has} bytes, and it takes {most} at most."))
            }
            _ => Ok(()),
        }
    }
}

#[derive(Clone)]
pub struct Image {
    pub media_type: String,
    pub base64: String,
}

impl Image {
    pub(crate) fn url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.base64)
    }
}

pub enum AssistantPart {
    Text(String),
    Call(PastCall),
    /// What this same model sent and wants back, such as signed thinking.
    Native(Value),
}

pub struct PastCall {
    pub id: String,
    pub name: String,
    pub arguments_json: String,
    pub native: Option<Value>,
}

pub struct ToolResult {
    pub call_id: String,
    pub text: String,
    pub images: Vec<Image>,
    pub is_error: bool,
}

impl ToolResult {
    /// For the formats that cannot mark an error.
    pub(crate) fn marked_text(&self) -> String {
        if self.is_error { format!("Error: {}", self.text) } else { self.text.clone() }
    }

    fn keep_images(&mut self, max_bytes: usize) {
        if self.images.extract_if(.., |image| image.base64.len() > max_bytes).count() > 0 {
            self.text.push_str("\n[An image of this result cannot be shown to you.]");
        }
    }
}

pub struct ToolSpec {
    pub name: String,
    pub description: String,
    pub schema: Arc<RawValue>,
}
