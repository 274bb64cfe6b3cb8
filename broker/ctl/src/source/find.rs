//! Turns a SOURCE argument (a URL, folder, bundle, archive or ID) into a source that the worker has
//! verified and sealed.

use std::{fs::File, path::Path};

use serde::Serialize;
use stillmade_policy::FETCH;
use stillmade_protocol::{
    Digest, RelativePath, json,
    varlink::MAX_REQUEST_BYTES,
    worker::{
        ComparePreview, Comparison, Data, EditSource, Error, Fetch, Receipt, SealPreview,
        SealSource, SealedSource, Submit,
    },
};
use stillmade_source::{Choice, archive};

use crate::{
    arguments::{JobOptions, SourceOptions},
    error::{AtPath, CommandError, Result, broker_lost},
    input::read_text,
    job::{self, LogStyle},
    output::{Output, counted},
    project,
    worker::{self, Worker},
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

impl SourceKind {
    pub fn of(source: &Path) -> Result<Self> {
        let text = source.to_string_lossy();
        Ok(match (source.metadata(), text.parse()) {
            (Err(_), Ok(id)) => Self::Id(id),
            (Err(_), _) if text.contains(':') => Self::Url,
            (Err(error), _) => return Err(CommandError::at(source, error)),
            (Ok(it), _) if it.is_dir() => Self::Folder,
            (Ok(it), _)
                if it.is_file()
                    && File::open(source)
                        .and_then(|it| archive::is_archive(&it))
                        .at_path(source)? =>
            {
                Self::Archive
            }
            (Ok(_), _) => Self::Bundle,
        })
    }
}

pub async fn find(
    source: &Path,
    options: SourceOptions,
    data: Option<Data>,
    output: Output,
) -> Result<FoundSource> {
    let read = |path: &Path| {
        json::parse(read_text(path, MAX_REQUEST_BYTES as u64)?.as_bytes()).at_path(path)
    };
    let (edits, project) =
        (options.edits.as_deref().map(read).transpose()?, options.project.clone());
    let mut worker = worker::connect().await?;
    if let Some(project) = &project {
        project::ensure(&mut worker, project, &project::default_actor()).await?;
    }
    let mut found = match (SourceKind::of(source)?, &options.backed_by) {
        (SourceKind::Archive, backing) if data.is_none() => {
            let archive = worker::upload(&mut worker, source).await?;
            let preview = worker.call(&SealPreview { archive }).await?.preview;
            let Some(backing) = backing else {
                if options.commit.is_some() {
                    return Err(CommandError::at(
                        source,
                        "an archive has no commits; name its repository with --backed-by",
                    ));
                }
                output.note(
                    "An archive is only a preview; --backed-by names the repository to build",
                );
                return Ok(FoundSource::Known { source: preview });
            };
            let found = seal(&mut worker, backing, &options, None, output).await?;
            let comparison = worker
                .call(&ComparePreview { preview, source: found.id(), project: project.clone() })
                .await?;
            expect_backed(comparison, output).map(|()| found)?
        }
        (_, Some(_)) => {
            return Err(CommandError::at(
                source,
                "--backed-by is for an archive, and this is not an archive",
            ));
        }
        (_, None) => seal(&mut worker, source, &options, data, output).await?,
    };
    if let Some(edits) = edits {
        let sealed = worker.call(&EditSource { source: found.id(), project, edits }).await?;
        output.note(format!("Edited it into source {}", sealed.source));
        found = FoundSource::Sealed { sealed: sealed.into(), reference: None, receipt: None };
    }
    Ok(found)
}

async fn seal(
    worker: &mut Worker,
    source: &Path,
    options: &SourceOptions,
    data: Option<Data>,
    output: Output,
) -> Result<FoundSource> {
    let SourceOptions { mut commit, submodule_bundles, without_submodules, project, .. } =
        options.clone();
    let kind = SourceKind::of(source)?;
    if kind != SourceKind::Bundle && !submodule_bundles.is_empty() {
        return Err(CommandError::at(
            source,
            "--submodule-bundle is for a bundle, and this is not a bundle",
        ));
    }
    let (sealed, reference, receipt) = match kind {
        SourceKind::Id(source)
            if commit.is_none() && without_submodules.is_empty() && data.is_none() =>
        {
            return Ok(FoundSource::Known { source });
        }
        SourceKind::Id(_) => {
            return Err(CommandError::refused(
                "a sealed source's commit and files are chosen already; to choose others, name the Git URL, folder or bundle instead of the ID",
            ));
        }
        SourceKind::Archive => {
            return Err(CommandError::at(
                source,
                "it is an archive; name a Git URL, folder or bundle",
            ));
        }
        SourceKind::Url => {
            let (url, without_submodules) =
                (source.to_string_lossy().into(), Some(without_submodules));
            let fetch = Fetch {
                url,
                commit,
                without_submodules,
                data,
                max_requests: None,
                max_bytes: None,
            };
            let request = Submit { project, fetch: Some(fetch), ..Submit::default() };
            // The timeout is meant for the command's main job, and may exceed the fetch profile's
            // limit.
            let timeout = options.timeout.map(|it| it.min(FETCH.limits.wall_seconds));
            let result = job::perform(
                request,
                &JobOptions { timeout, ..JobOptions::default() },
                LogStyle::Narrated,
                output,
            )
            .await?
            .expect_success()?
            .result;
            let fetched = result
                .conclusion
                .findings
                .fetched
                .ok_or_else(|| broker_lost(std::io::Error::other("it named no source")))?;
            (fetched.sealed, fetched.reference, Some(result.receipt))
        }
        SourceKind::Folder | SourceKind::Bundle => {
            output.note(format!("==> verify {}", source.display()));
            // The broker never reads a caller's paths, so a folder is sent as a bundle of one
            // commit.
            let bundle = if kind == SourceKind::Folder {
                let mut file = tempfile::NamedTempFile::new().at_path(&std::env::temp_dir())?;
                let choice = Choice {
                    url: None,
                    without_submodules: &without_submodules,
                    data: data.as_ref(),
                };
                commit = Some(stillmade_source::bundle_folder(
                    source,
                    commit.as_deref(),
                    choice,
                    file.as_file_mut(),
                )?);
                worker::upload(worker, file.path()).await?
            } else {
                worker::upload(worker, source).await?
            };
            let mut others = Vec::new();
            for file in &submodule_bundles {
                others.push(worker::upload(worker, file).await?);
            }
            let (submodule_bundles, without_submodules) = (Some(others), Some(without_submodules));
            (
                worker
                    .call(&SealSource {
                        bundle,
                        commit,
                        submodule_bundles,
                        without_submodules,
                        data,
                    })
                    .await?,
                None,
                None,
            )
        }
    };
    let named = reference.as_ref().map_or(String::new(), |it| format!(", which is {it}"));
    output.note(format!(
        "Sealed {} of commit {}{named}",
        counted(sealed.files, "file"),
        sealed.commit
    ));
    sealed.missing.iter().for_each(|it| output.note(format!("It lacks {it}")));
    Ok(FoundSource::Sealed { sealed: sealed.into(), reference, receipt })
}

fn expect_backed(
    Comparison { backed, changed, added, omitted, rewritten }: Comparison,
    output: Output,
) -> Result<()> {
    const SHOWN: usize = 10;
    if backed {
        let (omitted, rewritten) = (omitted.len(), rewritten.len());
        output.note(format!("The commit backs the archive, which omits {omitted} of its files and rewrites {rewritten}"));
        return Ok(());
    }
    let first = |paths: &[RelativePath]| format!("{:?}", &paths[..paths.len().min(SHOWN)]);
    let reason = format!(
        "the commit does not back the archive, which changes {} and adds {}",
        first(&changed),
        first(&added)
    );
    let path = changed.first().or(added.first()).map(ToString::to_string);
    Err(Error::SourceRefused { cause: "not-backed".into(), path, reason }.into())
}
