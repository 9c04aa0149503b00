//! Filling a collection from a directory, and searching it.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use backon::{ExponentialBuilder, Retryable};
use clap::{Args, Subcommand};
use praxa_client::{Client, Error, Method};
use praxa_contract::{
    Identifier,
    catalog::File,
    collection::{Collection, CollectionStatus, IndexingProgress, SearchResults},
    wire_name,
};
use serde_json::json;

use super::catalog::Verb;
use crate::{
    connection::Connection,
    output::{self, Table},
    progress::Progress,
};

const MAX_FILES: usize = 10_000;
const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Subcommand)]
pub enum Collections {
    /// List collections (the default)
    List,
    /// Upload a directory's files into one, and wait until they are indexed. A file replaces the one of its name
    Add(Add),
    /// Show one, with its files
    Show { id: String },
    /// Print the passages that best fit a query
    Search {
        id: String,
        query: String,
        #[arg(long, default_value_t = 5)]
        limit: u32,
    },
    /// Delete one; its files stay
    Delete { id: String },
}

#[derive(Args)]
pub struct Add {
    id: String,
    /// Names that begin with a dot, and links, are left out
    #[arg(value_name = "DIRECTORY|FILE")]
    path: PathBuf,
    /// What a model is told of the collection
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// Whether people who sign in may search it, and read its files
    #[arg(long, value_name = "true|false")]
    open_to_people: Option<bool>,
    /// Also take out the files that the directory does not have
    #[arg(long)]
    prune: bool,
    /// Do not wait for the indexing
    #[arg(long)]
    detach: bool,
}

pub async fn run(connection: &Connection, verb: Verb<Collections>) -> anyhow::Result<ExitCode> {
    let client = &connection.client;
    match verb.command.unwrap_or(Collections::List) {
        Collections::Add(add) => return fill(connection, add).await,
        Collections::List => {
            let page = client.list(&["v1", "collections"], &(), usize::MAX).await?;
            connection.show_page(&page, ["ID", "STATUS", "PEOPLE", "INDEXED"], |it: &Collection| {
                let people = if it.open_to_people { "open" } else { "closed" };
                [it.id.clone(), wire_name(it.status), people.to_owned(), progress_of(it.progress)]
            })
        }
        Collections::Show { id } => {
            connection.show(&client.get(&["v1", "collections", &id]).await?, |it: &Collection| {
                let rows = it.files.iter().flatten().map(|file| {
                    let state = file.error.clone().or(file.passages.map(|count| count.to_string()));
                    [file.file_id.clone(), file.name.clone(), state.unwrap_or("-".to_owned())]
                });
                Table::new(["FILE", "NAME", "PASSAGES"], rows).print().and_then(|()| summarize(it))
            })
        }
        Collections::Search { id, query, limit } => {
            let found =
                client.post(&["v1", "collections", &id, "search"], &json!({"query": query, "limit": limit})).await?;
            connection.show(&found, |SearchResults { data, warning }| {
                warning
                    .iter()
                    .map(String::as_str)
                    .chain(data.is_empty().then_some("Nothing fits."))
                    .for_each(output::note);
                // Indented, so that no text can pass for a place.
                data.iter().try_for_each(|it| {
                    output::print(format_args!("{}\n  {}\n", it.place(), it.text.replace('\n', "\n  ")))
                })
            })
        }
        Collections::Delete { id } => connection.delete(&["v1", "collections", &id]).await,
    }
    .map(|()| ExitCode::SUCCESS)
}

fn progress_of(
    IndexingProgress { files, indexed_files, failed_files, passages, embedded_passages }: IndexingProgress,
) -> String {
    let embedded = embedded_passages.map(|count| format!(", {count} embedded")).unwrap_or_default();
    format!("{} of {files} files, {passages} passages{embedded}", indexed_files - failed_files)
}

fn summarize(collection: &Collection) -> anyhow::Result<()> {
    output::print(format_args!(
        "{} is {}: {}.",
        collection.id,
        wire_name(collection.status),
        progress_of(collection.progress)
    ))?;
    collection
        .error
        .iter()
        .try_for_each(|why| output::print(format_args!("Its passages are found by words alone for now. {why}")))
}

/// By their names, which are their paths within it.
fn files_in(root: &Path) -> anyhow::Result<BTreeMap<String, PathBuf>> {
    if root.is_file() {
        return Ok([(root.file_name().unwrap_or_default().to_string_lossy().into_owned(), root.to_owned())].into());
    }
    let (mut directories, mut files) = (vec![root.to_owned()], BTreeMap::new());
    while let Some(directory) = directories.pop() {
        for entry in fs::read_dir(&directory).with_context(|| directory.display().to_string())? {
            let entry = entry?;
            // Word and Excel keep a file named ~$… beside one that is open.
            match entry.file_type()? {
                _ if [".", "~$"].iter().any(|start| entry.file_name().to_string_lossy().starts_with(start)) => {}
                kind if kind.is_dir() => directories.push(entry.path()),
                kind if kind.is_file() => {
                    _ = files.insert(entry.path().strip_prefix(root)?.to_string_lossy().into_owned(), entry.path())
                }
                _ => {}
            }
            ensure!(files.len() <= MAX_FILES, "a collection may have {MAX_FILES} files");
        }
    }
    Ok(files)
}

/// The inner error says why this file is left out.
async fn upload(client: &Client, name: &str, bytes: Vec<u8>) -> anyhow::Result<Result<File, String>> {
    let key = praxa_service::random_id::<16>("");
    let send = || {
        let request = client.request(Method::POST, &["v1", "files"]).header("idempotency-key", &key);
        client.json::<File>(request.query(&[("name", name)]).body(bytes.clone()))
    };
    match send.retry(ExponentialBuilder::new().with_max_times(5)).when(Error::is_passing).await {
        Err(Error::Refused(problem)) if [400, 413].contains(&problem.status) => Ok(Err(problem.detail)),
        Ok(file) if file.text_tokens.is_none() => {
            client.delete(&["v1", "files", &file.id]).await?;
            Ok(Err(file.unusable.or(file.warning).unwrap_or("it is an image".to_owned())))
        }
        outcome => Ok(Ok(outcome?)),
    }
}

async fn fill(connection: &Connection, add: Add) -> anyhow::Result<ExitCode> {
    let (client, route, found) = (&connection.client, ["v1", "collections", &add.id], files_in(&add.path)?);
    ensure!(Identifier::is_valid(&add.id), "a collection's id must be {}", Identifier::RULE);
    ensure!(!found.is_empty(), "{} has no files", add.path.display());
    let old = match client.get::<Collection>(&route).await {
        Err(Error::Refused(problem)) if problem.status == 404 => None,
        old => Some(old?),
    };
    let description = add.description.or(old.as_ref().map(|it| it.description.clone()));
    let was_open = old.as_ref().is_some_and(|it| it.open_to_people);
    let (is_open, mut files) =
        (add.open_to_people.unwrap_or(was_open), old.and_then(|it| it.files).unwrap_or_default());
    let put = async |ids: Vec<&String>, is_open: bool| {
        let body = json!({"fileIds": ids, "description": description, "openToPeople": is_open});
        client.json::<Collection>(client.request(Method::PUT, &route).json(&body)).await
    };
    // So that a key which may not change it is refused before anything is uploaded. It opens only with its new files.
    put(files.iter().map(|file| &file.file_id).collect(), was_open && is_open).await?;
    files.retain(|file| !add.prune || found.contains_key(&file.name));
    let (mut bar, mut uploaded) = (Progress::new(""), Vec::new());
    for (done, (name, path)) in (0..).zip(&found) {
        bar.bar(done, found.len() as u32, "uploading");
        let bytes = match fs::metadata(path).with_context(|| path.display().to_string())?.len() {
            length if length > MAX_FILE_BYTES => Err("it is larger than 16 MiB".to_owned()),
            _ => Ok(fs::read(path).with_context(|| path.display().to_string())?),
        };
        let hash = bytes.as_ref().map(praxa_json::sha256_hex).unwrap_or_default();
        let outcome = match bytes {
            _ if files.iter().any(|file| file.name == *name && file.sha256 == hash) => continue,
            Ok(bytes) => upload(client, name, bytes).await?,
            Err(why) => Err(why),
        };
        bar.clear();
        files.retain(|file| file.name != *name);
        match outcome {
            Ok(File { id, warning, .. }) => {
                warning.iter().for_each(|what| output::note(format_args!("{name}: {what}.")));
                uploaded.push(id);
            }
            Err(why) => output::note(format_args!("{name} is left out: {}.", why.trim_end_matches('.'))),
        }
    }
    let mut collection = put(files.iter().map(|file| &file.file_id).chain(&uploaded).collect(), is_open).await?;
    while !add.detach && collection.status == CollectionStatus::Indexing && collection.error.is_none() {
        let IndexingProgress { files, indexed_files, passages, embedded_passages, .. } = collection.progress;
        let (done, all) = embedded_passages
            .filter(|_| indexed_files == files)
            .map_or((indexed_files, files), |done| (done, passages));
        bar.bar(done, all, &progress_of(collection.progress));
        tokio::time::sleep(Duration::from_millis(500)).await;
        collection = client.get(&route).await?;
    }
    bar.clear();
    connection.show(&collection, summarize)?;
    if let Some(file) = collection.files.iter().flatten().find(|file| file.error.is_some()) {
        bail!("{}: {}", file.name, file.error.as_deref().unwrap_or_default());
    }
    Ok(ExitCode::from(u8::from(collection.error.is_some() || collection.progress.files == 0)))
}
