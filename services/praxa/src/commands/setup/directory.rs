//! A tenant's definitions as files: `pack.yaml`, and `agents/ID.yaml` and the like.

use std::{
    collections::BTreeMap,
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use praxa_contract::{Identifier, draft::DraftKind as Kind};
use serde_json::Value;

use super::{FOLDERS, Name};
use crate::commands::{is_document, read_document};

/// In order, without hidden files and editors' backups.
fn entries(folder: &Path) -> anyhow::Result<Vec<(String, PathBuf)>> {
    let listed = fs::read_dir(folder)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .with_context(|| folder.display().to_string())?;
    let named = listed.into_iter().map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()));
    Ok(BTreeMap::from_iter(named.filter(|(name, _)| !name.starts_with('.') && !name.ends_with('~')))
        .into_iter()
        .collect())
}

/// A file that looks meant for us, and is in no place of ours, is refused. It could be a guard.
pub fn find(directory: &Path) -> anyhow::Result<BTreeMap<Name, PathBuf>> {
    let (mut found, folders) = (BTreeMap::new(), FOLDERS.map(|(_, folder)| folder).join(", "));
    let mut add = |kind, path: PathBuf| {
        let id = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        ensure!(
            is_document(&path),
            "{} is not read. A definition is a file that ends in .yaml, .yml or .json",
            path.display()
        );
        ensure!(Identifier::is_valid(&id), "{}: a name must be {}", path.display(), Identifier::RULE);
        match found.insert(Name { kind, id }, path.clone()) {
            Some(other) => bail!("{} and {} define the same thing", other.display(), path.display()),
            None => Ok(()),
        }
    };
    for (name, path) in entries(directory)? {
        if let Some((kind, _)) = FOLDERS.iter().find(|(_, folder)| *folder == name) {
            entries(&path)?
                .into_iter()
                .filter(|(name, _)| !name.ends_with(".md"))
                .try_for_each(|(_, path)| add(*kind, path))?;
        } else if path.file_stem().is_some_and(|stem| stem == "pack") || name.starts_with("pack.") {
            add(Kind::Pack, path)?;
        } else if is_document(&path) || path.is_dir() && entries(&path)?.iter().any(|(_, path)| is_document(path)) {
            bail!("{} is not read. The pack is pack.yaml, and the rest goes in the folders {folders}", path.display());
        }
    }
    Ok(found)
}

pub fn read(directory: &Path) -> anyhow::Result<Vec<(Name, PathBuf, Value)>> {
    let (mut files, mut faults) = (Vec::new(), Vec::new());
    for (name, path) in find(directory)? {
        match read_document(&path) {
            Ok(document) => files.push((name, path, document)),
            Err(fault) => faults.push(format!("{fault:#}")),
        }
    }
    ensure!(faults.is_empty(), "nothing was changed.\n{}", faults.join("\n"));
    Ok(files)
}

pub fn yaml(value: &Value) -> String {
    serde_saphyr::to_string(value).unwrap_or_else(|_| format!("{value:#}\n"))
}

pub fn write(directory: &Path, name: &Name, value: &Value) -> anyhow::Result<()> {
    let path = directory.join(format!("{name}.yaml"));
    fs::create_dir_all(path.parent().unwrap_or(directory))?;
    let written = fs::File::create_new(&path).and_then(|mut file| file.write_all(yaml(value).as_bytes()));
    written.with_context(|| path.display().to_string())
}
