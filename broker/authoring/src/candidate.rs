//! Creates, stores and loads the record of a candidate.

use jiff::Timestamp;
use serde_json::{Value, json};
use stillmade_engine::transactions::lookup::expect_project;
use stillmade_jobs::sources;
use stillmade_policy::config::Config;
use stillmade_protocol::{
    CandidateId, Digest, journal,
    worker::{
        Author, Baseline, Blocker, Candidate, CandidateDetails, CandidateState, Clue, Error, PAGE,
        Preflight, Provisions,
    },
};
use stillmade_source::{Files, Url};
use stillmade_store::{CandidateKeys, Pinned, Records, Store};

use crate::{
    cause::{AuthoringCause::*, Stage},
    client::JobClient,
    conversation::{opening, reading::SourceReader},
    plan::MAX_PLAN_BYTES,
    record::{CandidateRecord, SourceIdentity},
    review::baseline,
    spend,
    step::{StepEvent, step},
};

const FORMAT_VERSION: u32 = 1;
const MAX_PROVIDED: usize = 64;

/// Runs preflight, which reads the source and executes none of it.
pub fn create(
    store: &Store,
    config: &Config,
    author: Author,
    request: Digest,
) -> Result<CandidateRecord, Error> {
    let Author { request_id, source: id, project, subdir, provisions } = author;
    let source = store.read(|records| sources::load(records, id, project.as_ref()))?;
    if source.edits.is_some() || source.data.is_some() {
        return Err(Error::invalid("source", "give the commit as it is; a plan has its own edits"));
    }
    let preflight = Preflight { source: id, project: project.clone(), subdir: subdir.clone() };
    let preflight = sources::preflight(store, config, preflight)?;
    let budget = config.authoring.source_bytes();
    let files = sources::open(store, source.tree)?;
    let mut reader = SourceReader { files: &files, reading: Default::default(), budget };
    let opening = opening::open(&mut reader, &preflight)?;

    let missing = source.missing.iter().filter(|it| it.kind.makes_source_partial());
    let mut obstacles = Vec::from_iter(missing.take(MAX_PROVIDED).map(|it| {
        SourceIncomplete.because(format!("the source lacks {it}, so any build of it is a probe"))
    }));
    obstacles.extend(missing_build_file(&files));
    let clue = |it: &Clue| json!({"clue": it.name, "path": it.file.path, "line": it.line});
    let [browser, native] = [&preflight.browser_candidates, &preflight.native_requirements]
        .map(|clues| Value::from_iter(clues.iter().map(clue)));
    let forecast = preflight
        .build
        .map(|it| json!({"system": it.system, "subdir": it.subdir, "packages": it.packages}));
    let url = source.url.as_ref().and_then(|it| it.parse::<Url>().ok());
    let repository = url.map(|it| it.repository());
    let mut record = CandidateRecord {
        format_version: FORMAT_VERSION,
        summary: Candidate {
            candidate: CandidateId::random(),
            created_at: Timestamp::now(),
            source: id,
            commit: source.commit,
            url: source.url,
            state: CandidateState::Running,
            stage: String::new(),
            route: preflight.route,
            project,
            account: None,
            build: None,
            package: None,
            review: None,
            missing: Vec::new(),
        },
        request_id,
        request,
        subdir,
        identity: SourceIdentity { repository, git_tree: source.git_tree },
        provisions: Provisions::default(),
        browser_candidates: preflight.browser_candidates,
        clues: json!({"browser": browser, "native": native, "build": forecast}),
        obstacles,
        opening,
        reading: reader.reading,
        progress: Default::default(),
    };
    let found = match record.browser_clues() {
        clues if clues.is_empty() => "found no browser route".into(),
        clues => format!("found a browser route, which is preferred: {clues}"),
    };
    record.note(Timestamp::now(), Stage::Preflight, found);
    supply(store, record, provisions)
}

/// A build file in any folder will do, because a plan can name that folder.
fn missing_build_file(files: &Files) -> Option<Blocker> {
    let known =
        Vec::from_iter(sources::build_systems().flat_map(|it| it.language.build_files).copied());
    let known = known.join(", ");
    let detail = format!(
        "the source is not made of scripts, and has none of the build files that this worker knows: {known}"
    );
    (!sources::is_buildable(&files.inventory)).then(|| BuildSystem.because(detail))
}

/// Validates what a person supplies, and adds it to what they supplied before. Only the grant is
/// not carried over.
pub fn supply(
    store: &Store,
    mut record: CandidateRecord,
    given: Provisions,
) -> Result<CandidateRecord, Error> {
    let Provisions { grant, plan, baseline, native, runtime, large, dependencies, data } = given;
    if let Some(baseline) = &baseline {
        baseline::load_recordings(store, baseline)?;
    }
    if plan.as_ref().is_some_and(|it| json!(it).to_string().len() > MAX_PLAN_BYTES) {
        let reason = format!("it has more than {MAX_PLAN_BYTES} bytes");
        return Err(Error::invalid("provisions.plan", reason));
    }
    let changes_build = large.is_some() || dependencies.is_some() || data.is_some();
    let has_news = changes_build || baseline.is_some() || runtime.is_some();
    let own = &mut record.provisions;
    for dependency in dependencies.into_iter().flatten() {
        let known = own.dependencies.get_or_insert_default();
        known.retain(|it| it.name != dependency.name);
        known.push(dependency);
    }
    own.data.get_or_insert_default().extend(data.into_iter().flatten());
    let most = own.dependencies.iter().flatten().count().max(own.data.iter().flatten().count());
    if most > MAX_PROVIDED {
        let reason =
            format!("a candidate has at most {MAX_PROVIDED} dependencies, and as much data");
        return Err(Error::invalid("provisions", reason));
    }
    (own.grant, own.native, own.large) = (grant, native.or(own.native), large.or(own.large));
    own.baseline = baseline.or(own.baseline.take());
    own.runtime = runtime.or(own.runtime.take());
    for id in supplied_sources(own) {
        store.read(|records| sources::load(records, id, record.summary.project.as_ref()))?;
    }
    if grant.is_some() {
        record.summary.account = Some(store.read(|it| spend::valid_grant(it, grant))?.account);
    }
    step(&mut record, StepEvent::Supplied { plan, has_news }, Timestamp::now());
    Ok(record)
}

pub fn load(records: &Records, id: CandidateId) -> Result<CandidateRecord, Error> {
    records.candidates().get(id)?.ok_or_else(|| Error::not_found("candidate", id))
}

pub async fn save(client: &JobClient, record: CandidateRecord) -> Result<CandidateRecord, Error> {
    let save = move |store: &Store| {
        let content = pin(store, &record)?;
        store.write(|records| put(records, &record, &content)).map(|()| record)
    };
    client.store.with(save).await
}

/// Pins the blobs, sources and package that the candidate names, for [`put`] to hold.
pub fn pin(store: &Store, record: &CandidateRecord) -> Result<Pinned, Error> {
    let Candidate { source, package, .. } = record.summary;
    let of_model = record.progress.baseline.iter().flat_map(|it| &it.accepted);
    let baseline = record.provisions.baseline.iter().chain(of_model).flat_map(Baseline::blobs);
    let sources = supplied_sources(&record.provisions).into_iter().chain([source]);
    Ok(store.pin(baseline.chain(sources).chain(package))?)
}

pub fn put(records: &Records, record: &CandidateRecord, content: &Pinned) -> Result<(), Error> {
    let Candidate { candidate: id, state, ref project, .. } = record.summary;
    let (request_id, project) = (record.request_id.as_ref(), project.as_ref());
    if let Some(project) = project {
        expect_project(records, project)?;
    }
    let keys = CandidateKeys { id, request_id, project, has_ended: state.has_ended() };
    records.candidates().put(keys, record)?;
    records.holds().release(id)?;
    Ok(records.holds().add(id, None, content)?)
}

pub fn details(records: &Records, record: CandidateRecord) -> Result<CandidateDetails, Error> {
    let CandidateRecord { summary, identity, browser_candidates, progress, .. } = record;
    let mut turns = records.turns().of_candidate(summary.candidate)?;
    let charged_micros = turns.iter().map(|it| it.charged_micros).sum();
    turns.drain(..turns.len().saturating_sub(PAGE));
    let turns_left = summary.account.as_ref().map(|it| spend::turns_left(records, it, &identity));
    Ok(CandidateDetails {
        turns_left: turns_left.transpose()?,
        candidate: summary,
        browser_candidates,
        plan: progress.plan,
        baseline: progress.baseline.and_then(|it| it.accepted),
        history: progress.history,
        turns,
        charged_micros,
    })
}

/// Logs the cause of a draft but not its detail, because the detail can quote a job's output.
pub fn log(CandidateRecord { summary, .. }: &CandidateRecord) {
    tracing::info!(
        message_id = journal::CANDIDATE_CHANGED,
        stillmade_candidate = %summary.candidate,
        stillmade_source = %summary.source,
        stillmade_commit = summary.commit,
        stillmade_project = summary.project.as_ref().map(display),
        stillmade_account = summary.account.as_ref().map(display),
        stillmade_package = summary.package.map(display),
        stillmade_outcome = %summary.state,
        stillmade_cause = summary.missing.last().map(|it| it.cause.as_str()),
        "Candidate {} is now {}",
        summary.candidate,
        summary.state,
    );
}

fn supplied_sources(provisions: &Provisions) -> Vec<Digest> {
    let dependencies = provisions.dependencies.iter().flatten().filter_map(|it| it.source);
    dependencies.chain(provisions.data.iter().flatten().map(|(_, id)| *id)).collect()
}
