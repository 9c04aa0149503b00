//! Agents, schemas, files and memories.

use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::{Args, Subcommand};
use praxa_client::{Client, Method};
use praxa_contract::{
    catalog::File,
    memory::{Erased, ErasedUser, Memory},
    wire_name,
};
use praxa_json::text::clip;
use serde_json::{Value, json};

use super::{is_document, read_document, read_json};
use crate::{
    connection::Connection,
    output::{self, time},
};

#[derive(Args)]
pub struct Verb<T: Subcommand> {
    #[command(subcommand)]
    pub command: Option<T>,
}

#[derive(Subcommand)]
pub enum Definitions {
    /// List them (the default)
    List,
    /// Print one, in the form that `put` takes
    Show {
        id: String,
        /// An earlier version
        #[arg(long)]
        version: Option<u32>,
    },
    /// Store a JSON or YAML file as the new version; - is standard input
    Put { id: String, file: PathBuf },
    /// Delete one; runs under way keep it
    Delete { id: String },
}

#[derive(Subcommand)]
pub enum Files {
    /// List files (the default)
    List,
    /// Upload a file, and print its id
    #[command(alias = "upload")]
    Create { file: PathBuf },
    /// Print a file's text, as a model gets it
    Text { id: String },
    /// Delete a file
    Delete { id: String },
}

#[derive(Subcommand)]
pub enum Memories {
    /// List memories, newest first (the default)
    List {
        /// conversation, user or organization
        scope: Option<String>,
        /// The id of that conversation, user or organization
        scope_id: Option<String>,
        #[arg(long, default_value_t = 50)]
        limit: usize,
    },
    /// Add a memory
    Create { scope: String, scope_id: String, text: String },
    /// Erase a memory
    Delete { id: String },
    /// Erase all the memories of one conversation, user or organization
    Erase { scope: String, scope_id: String },
}

/// `collection` is `agents` or `schemas`, and `member` is where each has its body.
pub async fn definitions(
    connection: &Connection,
    verb: Verb<Definitions>,
    collection: &str,
    member: &str,
) -> anyhow::Result<()> {
    let client = &connection.client;
    match verb.command.unwrap_or(Definitions::List) {
        Definitions::List => {
            let page = client.list(&["v1", collection], &(), usize::MAX).await?;
            connection.show_page(&page, ["ID", "VERSION", "DESCRIPTION"], |stored: &Value| {
                let text = |value: &Value| clip(value.as_str().unwrap_or_default(), 80);
                [
                    stored["id"].as_str().unwrap_or_default().to_owned(),
                    stored["version"].to_string(),
                    text(&stored[member]["description"]),
                ]
            })
        }
        Definitions::Show { id, version } => {
            let stored: Value = client
                .json(client.request(Method::GET, &["v1", collection, &id]).query(&[("version", version)]))
                .await?;
            connection.show(&stored, |stored| output::print_json(&stored[member]))
        }
        Definitions::Put { id, file } => {
            let body = if is_document(&file) { read_document(&file) } else { read_json(&file) }?;
            let stored: Value = client.json(client.request(Method::PUT, &["v1", collection, &id]).json(&body)).await?;
            connection.show(&stored, |stored| output::print(format_args!("{id} is at version {}.", stored["version"])))
        }
        Definitions::Delete { id } => connection.delete(&["v1", collection, &id]).await,
    }
}

pub async fn upload(client: &Client, path: &Path) -> anyhow::Result<File> {
    let bytes = std::fs::read(path).with_context(|| path.display().to_string())?;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let file: File =
        client.json(client.request(Method::POST, &["v1", "files"]).query(&[("name", name)]).body(bytes)).await?;
    file.warning.iter().for_each(|what| output::note(format_args!("{}: {what}.", file.name)));
    Ok(file)
}

pub async fn files(connection: &Connection, verb: Verb<Files>) -> anyhow::Result<()> {
    let client = &connection.client;
    match verb.command.unwrap_or(Files::List) {
        Files::List => {
            let page = client.list(&["v1", "files"], &(), usize::MAX).await?;
            connection.show_page(&page, ["ID", "CREATED", "TYPE", "BYTES", "NAME"], |file: &File| {
                [
                    file.id.clone(),
                    time(file.created_at),
                    file.media_type.clone(),
                    file.bytes.to_string(),
                    file.name.clone(),
                ]
            })
        }
        Files::Create { file } => connection.show(&upload(client, &file).await?, |file| {
            file.unusable.iter().for_each(|why| output::note(format_args!("No run can use it: {why}.")));
            output::print(&file.id)
        }),
        Files::Text { id } => output::print(
            client
                .text(client.request(Method::GET, &["v1", "files", &id, "text"]))
                .await?
                .replace("\r\n", "\n")
                .trim_end(),
        ),
        Files::Delete { id } => connection.delete(&["v1", "files", &id]).await,
    }
}

pub async fn memories(connection: &Connection, verb: Verb<Memories>) -> anyhow::Result<()> {
    let client = &connection.client;
    match verb.command.unwrap_or(Memories::List { scope: None, scope_id: None, limit: 50 }) {
        Memories::List { scope, scope_id, limit } => {
            let page = client.list(&["v1", "memories"], &[("scope", scope), ("scope_id", scope_id)], limit).await?;
            connection.show_page(&page, ["ID", "SCOPE", "OF", "TEXT"], |memory: &Memory| {
                [memory.id.clone(), wire_name(memory.scope), memory.scope_id.clone(), memory.text.clone()]
            })
        }
        Memories::Create { scope, scope_id, text } => {
            let memory =
                client.post(&["v1", "memories"], &json!({"scope": scope, "scopeId": scope_id, "text": text})).await?;
            connection.show(&memory, |memory: &Memory| output::print(&memory.id))
        }
        Memories::Delete { id } => connection.delete(&["v1", "memories", &id]).await,
        Memories::Erase { scope, scope_id } => {
            let request =
                client.request(Method::DELETE, &["v1", "memories"]).query(&[("scope", scope), ("scope_id", scope_id)]);
            connection
                .show(&client.json(request).await?, |Erased { erased }| output::print(format_args!("Erased {erased}.")))
        }
    }
}

#[derive(Subcommand)]
pub enum Users {
    /// Erase their runs' content, memories, connections, and the files that only their runs used, for good
    Erase { user: String },
}

pub async fn users(connection: &Connection, Users::Erase { user }: Users) -> anyhow::Result<()> {
    let client = &connection.client;
    connection.show(&client.json(client.request(Method::DELETE, &["v1", "users", &user])).await?, |erased| {
        let ErasedUser { runs, memories, connections, files } = erased;
        output::print(format_args!(
            "Erased {user}. Runs: {runs}. Memories: {memories}. Connections: {connections}. Files: {files}."
        ))
    })
}
