//! Putting a watched run's approvals and questions to the person at the terminal, one at a time.

use std::{
    collections::VecDeque,
    io::{self, IsTerminal},
};

use praxa_contract::{
    approval::{ApproveRequest, Decided, Decision},
    event::EventBody,
    message::{MessageRequest, MessageTaken, PendingQuestion},
    run::RunResource,
};
use serde_json::Value;
use tokio::sync::mpsc;

use crate::{connection::Connection, output::note};

enum Prompt {
    Approval { call_id: String, digest: String, summary: String },
    Question(PendingQuestion),
}

pub struct Prompts<'a> {
    connection: &'a Connection,
    run_id: &'a str,
    /// The first is the one being asked.
    waiting: VecDeque<Prompt>,
    /// The questions that have been put in line.
    seen: Vec<String>,
    /// Lines typed, if there is a terminal to ask at.
    typed: Option<mpsc::Receiver<String>>,
    pub is_asking: bool,
}

pub fn describe(asked: &PendingQuestion) -> String {
    let choices = asked.choices.iter().map(|choice| format!("\n  - {choice}"));
    let url =
        asked.url.iter().map(|url| format!("\n{} wants you to visit {url}\nAnswer when that is done.", asked.tool));
    let form = asked.schema.iter().map(|schema| describe_form(&asked.tool, schema));
    [asked.question.clone()].into_iter().chain(choices).chain(url).chain(form).collect()
}

fn describe_form(tool: &str, schema: &Value) -> String {
    let members = schema["properties"].as_object().into_iter().flatten().map(|(name, member)| {
        let is_required = schema["required"].as_array().is_some_and(|names| names.contains(&name.as_str().into()));
        format!("\n  {name}{}: {member}", if is_required { " (required)" } else { "" })
    });
    format!("\n{tool} wants a JSON object with these members:{}", String::from_iter(members))
}

impl Prompt {
    fn call_id(&self) -> &str {
        match self {
            Self::Approval { call_id, .. } => call_id,
            Self::Question(asked) => &asked.tool_call_id,
        }
    }
}

impl<'a> Prompts<'a> {
    pub fn new(connection: &'a Connection, run_id: &'a str) -> Self {
        Self { connection, run_id, waiting: VecDeque::new(), seen: Vec::new(), typed: None, is_asking: false }
    }

    pub async fn track(&mut self, event: &EventBody) -> anyhow::Result<()> {
        match event {
            EventBody::ApprovalRequired { approval_id, tool_call_id, summary, .. } => {
                let (call_id, digest, summary) = (tool_call_id.clone(), approval_id.clone(), summary.clone());
                self.waiting.push_back(Prompt::Approval { call_id, digest, summary });
            }
            EventBody::Warning { code, .. } if code == "waiting_input" => {
                let run: RunResource = self.connection.client.get(&["v1", "runs", self.run_id]).await?;
                for asked in run.pending_questions {
                    if !self.seen.contains(&asked.tool_call_id) {
                        self.seen.push(asked.tool_call_id.clone());
                        self.waiting.push_back(Prompt::Question(asked));
                    }
                }
            }
            EventBody::ToolStarted { tool_call_id, .. } => self.drop_answered(|prompt| {
                matches!(prompt, Prompt::Approval { .. }) && prompt.call_id().starts_with(tool_call_id)
            }),
            EventBody::ToolFailed { tool_call_id, .. } | EventBody::ToolCompleted { tool_call_id, .. } => {
                self.drop_answered(|prompt| prompt.call_id().starts_with(tool_call_id))
            }
            _ => {}
        }
        Ok(())
    }

    /// Someone else has answered, for a call or for the children that it started.
    fn drop_answered(&mut self, is_answered: impl Fn(&Prompt) -> bool) {
        self.is_asking &= !self.waiting.front().is_some_and(&is_answered);
        self.waiting.retain(|prompt| !is_answered(prompt));
    }

    pub fn ask(&mut self) {
        while !self.is_asking
            && let Some(prompt) = self.waiting.front()
        {
            let (text, cue) = match prompt {
                Prompt::Approval { summary, .. } => (format!("Approval needed:\n{summary}"), "Approve? [y/N] "),
                Prompt::Question(asked) => (format!("Question:\n{}", describe(asked)), "Your answer: "),
            };
            note(format_args!("\n{text}"));
            let typed = io::stdin().is_terminal().then(|| self.typed.get_or_insert_with(read_lines));
            let Some(typed) = typed.filter(|typed| !typed.is_closed()) else {
                self.defer();
                continue;
            };
            // What was typed before this was shown is no answer to it.
            while typed.try_recv().is_ok() {}
            eprint!("{cue}");
            self.is_asking = true;
        }
    }

    pub async fn next_line(&mut self) -> Option<String> {
        self.typed.as_mut()?.recv().await
    }

    pub async fn answer(&mut self, line: Option<String>) {
        self.is_asking = false;
        let Some((line, prompt)) = line.zip(self.waiting.front()) else { return self.defer() };
        let (client, run) = (&self.connection.client, self.run_id);
        let sent = match prompt {
            Prompt::Approval { digest, .. } => {
                let approves = ["y", "yes"].contains(&line.trim().to_lowercase().as_str());
                let decision = if approves { Decision::Approved } else { Decision::Rejected };
                let request = ApproveRequest { action_digest: digest.clone(), decision };
                client.post(&["v1", "runs", run, "approve"], &request).await.map(|decided: Decided| {
                    decided.approvals_left.iter().for_each(|left| note(format_args!("Approvals still needed: {left}.")))
                })
            }
            Prompt::Question(asked) => {
                let request =
                    MessageRequest { text: line, tool_call_id: Some(asked.tool_call_id.clone()), ..Default::default() };
                client.post::<MessageTaken>(&["v1", "runs", run, "messages"], &request).await.map(drop)
            }
        };
        match sent {
            Ok(()) => _ = self.waiting.pop_front(),
            // The answer did not fit, so the question is put again.
            Err(praxa_client::Error::Refused(problem)) if problem.status == 400 => note(problem),
            Err(error) => {
                note(error);
                self.defer();
            }
        }
    }

    fn defer(&mut self) {
        match self.waiting.pop_front() {
            Some(Prompt::Approval { digest, .. }) => note(format_args!(
                "To approve: praxa approvals approve {digest}\nTo reject:  praxa approvals reject {digest}\nWaiting."
            )),
            Some(Prompt::Question(asked)) => note(format_args!(
                "To answer: praxa runs say {} --question {} TEXT\nWaiting.",
                self.run_id, asked.tool_call_id
            )),
            None => {}
        }
    }
}

/// On a thread of its own, since a read of the terminal cannot be cancelled.
pub fn read_lines() -> mpsc::Receiver<String> {
    let (lines, typed) = mpsc::channel(16);
    std::thread::spawn(move || {
        io::stdin().lines().map_while(Result::ok).try_for_each(|line| lines.blocking_send(line))
    });
    typed
}
