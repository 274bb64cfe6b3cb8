//! Turns a SOURCE argument (a URL, folder, bundle, archive or ID) into a source that the worker has
//! verified and sealed.

use std::{env, fs::File, path::Path};

use serde::Serialize;
use stillmade_policy::FETCH;
use stillmade_protocol::{
    Digest, Label, RelativePath,
    worker::{
        ComparePreview, Comparison, EditSource, Error, Fetch, Receipt, SealPreview, SealSource,
        SealedSource, Submit,
    },
};
use stillmade_source::{self as git, Choice, archive, bundle_folder, origin_of};

use crate::{
    arguments::{JobOptions, SourceOptions},
    error::{AtPath, CommandError, Result, broker_lost, refuse},
    input::{MAX_FILE_BYTES, read_json},
    job::{self, LogStyle},
    output::{counted, note},
    project, transfer, worker,
};

/// What a SOURCE argument refers to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SourceKind {
    Url,
    Id(Digest),
    Folder,
    Bundle,
    Archive,
}

impl SourceKind {
    pub fn of(source: &Path) -> Result<Self> {
        let text = source.to_string_lossy();
        let is_archive = || File::open(source).and_then(|it| archive::is_archive(&it));
        Ok(match (source.metadata(), text.parse()) {
            (Err(_), Ok(id)) => Self::Id(id),
            (Err(_), _) if text.contains(':') => Self::Url,
            (Err(error), _) => return Err(CommandError::at(source, error)),
            (Ok(it), _) if it.is_dir() => Self::Folder,
            (Ok(it), _) if it.is_file() && is_archive().at_path(source)? => Self::Archive,
            (Ok(_), _) => Self::Bundle,
        })
    }

    pub fn is_local(self) -> bool {
        !matches!(self, Self::Url | Self::Id(_))
    }
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum FoundSource {
    /// A source that was sealed before, or a preview.
    Known { source: Digest },
    Sealed {
        #[serde(flatten)]
        sealed: Box<SealedSource>,
        reference: Option<String>,
        /// The receipt of the fetch job, if the source came from a URL.
        receipt: Option<Receipt>,
    },
}

impl FoundSource {
    pub fn id(&self) -> Digest {
        match self {
            Self::Known { source } => *source,
            Self::Sealed { sealed, .. } => sealed.source,
        }
    }
}

pub async fn find(source: &Path, options: &SourceOptions) -> Result<FoundSource> {
    let edits = options.edits.as_ref().map(|file| read_json(file, MAX_FILE_BYTES)).transpose()?;
    let project = options.project.clone();
    if let Some(project) = &project {
        project::ensure(project, &project::default_actor()).await?;
    }
    let found = match (SourceKind::of(source)?, &options.backed_by) {
        (SourceKind::Archive, Some(repository)) => {
            let preview = seal_preview(source).await?;
            let found = seal(repository, options).await?;
            expect_backed(preview, found.id(), project.clone()).await?;
            found
        }
        (SourceKind::Archive, None) if options.data.is_none() => {
            let preview = seal_preview(source).await?;
            if options.commit.is_some() {
                let problem = "an archive has no commits; name its repository with --backed-by";
                return Err(CommandError::at(source, problem));
            }
            note!("An archive is only a preview; --backed-by names the repository to build");
            return Ok(FoundSource::Known { source: preview });
        }
        (_, Some(_)) => {
            let problem = "it is not an archive, so leave out --backed-by";
            return Err(CommandError::at(source, problem));
        }
        (_, None) => seal(source, options).await?,
    };
    let Some(edits) = edits else { return Ok(found) };
    let sealed = worker::call(&EditSource { source: found.id(), project, edits }).await?;
    note!("Edited it into source {}", sealed.source);
    Ok(FoundSource::Sealed { sealed: sealed.into(), reference: None, receipt: None })
}

async fn seal(source: &Path, options: &SourceOptions) -> Result<FoundSource> {
    let kind = SourceKind::of(source)?;
    if kind != SourceKind::Bundle && !options.submodule_bundles.is_empty() {
        let problem = "it is not a bundle, so leave out --submodule-bundle";
        return Err(CommandError::at(source, problem));
    }
    let chooses_files = options.commit.is_some()
        || !options.without_submodules.is_empty()
        || options.data.is_some();
    match kind {
        SourceKind::Id(_) if chooses_files => refuse!(
            "a sealed source's commit and files are chosen already; to choose others, name the Git URL, folder or bundle instead of the ID"
        ),
        SourceKind::Id(source) => Ok(FoundSource::Known { source }),
        SourceKind::Archive => {
            Err(CommandError::at(source, "it is an archive; name a Git URL, folder or bundle"))
        }
        SourceKind::Url => fetch(source.to_string_lossy().into(), None, options).await,
        SourceKind::Folder => seal_folder(source, options).await,
        SourceKind::Bundle => {
            note!("==> verify {}", source.display());
            seal_bundle(source, options.commit.clone(), options).await
        }
    }
}

async fn fetch(
    url: String,
    bundle: Option<Digest>,
    options: &SourceOptions,
) -> Result<FoundSource> {
    let SourceOptions { commit, without_submodules, project, timeout, data, .. } = options.clone();
    let (without_submodules, max_requests, max_bytes) = (Some(without_submodules), None, None);
    let fetch = Fetch { url, commit, without_submodules, data, max_requests, max_bytes, bundle };
    let request = Submit { project, fetch: Some(fetch), ..Submit::default() };
    // The timeout is meant for the command's main job, and may exceed the fetch profile's limit.
    let timeout = timeout.map(|it| it.min(FETCH.limits.wall_seconds));
    let options = JobOptions { timeout, ..JobOptions::default() };
    let result = job::run(request, &options, LogStyle::Narrated).await?.expect_success()?.result;
    let fetched = result.conclusion.findings.fetched;
    let fetched = fetched.ok_or_else(|| broker_lost("it named no source"))?;
    Ok(announce(fetched.sealed, fetched.reference, Some(result.receipt)))
}

/// The broker never reads a caller's paths, so a folder is sent as a bundle of one commit.
async fn seal_folder(folder: &Path, options: &SourceOptions) -> Result<FoundSource> {
    note!("==> verify {}", folder.display());
    let SourceOptions { commit, without_submodules, data, stays_local, .. } = options;
    let origin = origin_of(folder).filter(|_| data.is_none() && !stays_local);
    let mut bundle = tempfile::NamedTempFile::new().at_path(&env::temp_dir())?;
    let mut left_out = without_submodules.clone();
    let commit = loop {
        let choice = Choice { url: None, without_submodules: &left_out, data: data.as_ref() };
        match bundle_folder(folder, commit.as_deref(), choice, bundle.as_file_mut()) {
            Err(git::Error::Submodules(lacking)) if origin.is_some() => {
                left_out.extend(lacking.into_iter().map(|it| it.submodule.path));
            }
            bundled => break bundled?,
        }
    };
    let Some(origin) = origin.filter(|_| left_out != *without_submodules) else {
        return seal_bundle(bundle.path(), Some(commit), options).await;
    };
    note!("Fetching the submodules that the folder lacks");
    let options = SourceOptions { commit: Some(commit), ..options.clone() };
    fetch(origin.to_string(), Some(transfer::upload(bundle.path()).await?), &options).await
}

async fn seal_bundle(
    file: &Path,
    commit: Option<String>,
    options: &SourceOptions,
) -> Result<FoundSource> {
    let (bundle, mut submodule_bundles) = (transfer::upload(file).await?, Vec::new());
    for file in &options.submodule_bundles {
        submodule_bundles.push(transfer::upload(file).await?);
    }
    let request = SealSource {
        bundle,
        commit,
        submodule_bundles: Some(submodule_bundles),
        without_submodules: Some(options.without_submodules.clone()),
        data: options.data.clone(),
    };
    Ok(announce(worker::call(&request).await?, None, None))
}

fn announce(
    sealed: SealedSource,
    reference: Option<String>,
    receipt: Option<Receipt>,
) -> FoundSource {
    let named = reference.as_ref().map_or(String::new(), |it| format!(", which is {it}"));
    note!("Sealed {} of commit {}{named}", counted(sealed.files, "file"), sealed.commit);
    sealed.missing.iter().for_each(|it| note!("It lacks {it}"));
    FoundSource::Sealed { sealed: sealed.into(), reference, receipt }
}

async fn seal_preview(archive: &Path) -> Result<Digest> {
    Ok(worker::call(&SealPreview { archive: transfer::upload(archive).await? }).await?.preview)
}

/// Refuses an archive's preview if it holds anything that the sealed commit does not.
async fn expect_backed(preview: Digest, source: Digest, project: Option<Label>) -> Result<()> {
    const SHOWN: usize = 10;
    let Comparison { backed, changed, added, omitted, rewritten } =
        worker::call(&ComparePreview { preview, source, project }).await?;
    if backed {
        let (omitted, rewritten) = (omitted.len(), rewritten.len());
        note!(
            "The commit backs the archive, which omits {omitted} of its files and rewrites {rewritten}"
        );
        return Ok(());
    }
    let path = changed.first().or(added.first()).map(ToString::to_string);
    let first = |paths: &[RelativePath]| format!("{:?}", &paths[..paths.len().min(SHOWN)]);
    let (changed, added) = (first(&changed), first(&added));
    let reason =
        format!("the commit does not back the archive, which changes {changed} and adds {added}");
    Err(Error::SourceRefused { cause: "not-backed".into(), path, reason }.into())
}
