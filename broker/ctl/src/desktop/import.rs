//! `stillmadectl desktop import`.

use std::{
    collections::BTreeSet,
    fs,
    path::{self, Path, PathBuf},
};

use serde_json::json;
use stillmade_package::State;
use stillmade_protocol::worker::{File, ImportDocument};

use crate::{
    arguments::Import,
    error::{AtPath, ExitStatus, Result, refuse},
    output::{self, counted, note, say},
    project, transfer, worker,
};

pub async fn import(
    Import { document, assets, tool, placement, project }: Import,
) -> Result<ExitStatus> {
    let own_name = || document.file_stem().unwrap_or_default().to_string_lossy().parse();
    let placement = placement.map_or_else(own_name, Ok).at_path(&document)?;
    let (document, mut files) = (resolve(&document)?, BTreeSet::new());
    assets.iter().try_for_each(|path| gather(resolve(path)?, &mut files))?;
    files.remove(&document);
    // Store the files relative to their nearest common folder, so that the document's relative
    // paths still work.
    let holds_all = |folder: &&Path| files.iter().all(|file| file.starts_with(folder));
    let top = document.ancestors().skip(1).find(holds_all).unwrap_or("/".as_ref());

    project::ensure(&project, &project::default_actor()).await?;
    let mut assets = Vec::new();
    for file in &files {
        assets.push(upload(file, top).await?);
    }
    let request = ImportDocument {
        revision: project::current_revision(&project, &placement).await?,
        document: upload(&document, top).await?,
        assets: Some(assets),
        project,
        placement,
        tool,
    };
    let revision = worker::call(&request).await?.revision;
    output::document(&json!({"projectId": request.placement, "revision": revision}));
    note!("Stored it with {}, as revision {}", counted(files.len(), "asset"), revision.number);
    say!("{}", request.placement);
    Ok(ExitStatus::Success)
}

/// Makes a path absolute and free of `..`. A link keeps its own name, because the document refers
/// to the file by that name.
fn resolve(path: &Path) -> Result<PathBuf> {
    let resolved = match (path::absolute(path), path.file_name()) {
        (Ok(path), Some(name)) => path.with_file_name("").canonicalize().map(|it| it.join(name)),
        _ => path.canonicalize(),
    };
    resolved.at_path(path)
}

fn gather(path: PathBuf, files: &mut BTreeSet<PathBuf>) -> Result<()> {
    if !fs::metadata(&path).at_path(&path)?.is_dir() {
        files.insert(path);
    } else {
        for entry in fs::read_dir(&path).at_path(&path)? {
            let entry = entry.at_path(&path)?;
            if !entry.file_name().as_encoded_bytes().starts_with(b".") {
                gather(entry.path(), files)?;
            }
        }
    }
    if files.len() >= State::MAX_ASSETS {
        refuse!("there are too many assets; a document must have fewer than {}", State::MAX_ASSETS);
    }
    Ok(())
}

async fn upload(file: &Path, top: &Path) -> Result<File> {
    let path = file.strip_prefix(top).ok().and_then(Path::to_str).ok_or("its name is not UTF-8");
    let path = path.at_path(file)?.parse().at_path(file)?;
    transfer::upload_file(file, path).await
}
