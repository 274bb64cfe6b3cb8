//! Reads a model's reply, and checks a plan as far as is possible without running anything.
//!
//! A person's plan gets the same checks as a model's, except that a person may cite any line of the
//! source and may drop features.

use serde_json::json;
use stillmade_jobs::sources;
use stillmade_package::Manifest;
use stillmade_protocol::{
    json::Error as Fault,
    worker::{Error, Object},
};
use stillmade_source::{Files, edits};
use stillmade_store::Store;

use crate::{
    client::JobClient,
    conversation::{
        self,
        reading::{SourceReader, text_of},
        reply::{BrowserVerdict, ModelReply},
    },
    pattern::pattern,
    plan::{Citation, Plan, PlanKind, promises, rules, validate},
    record::CandidateRecord,
    review::baseline,
    setup::{self, RuntimeOffer},
    step::{MAX_FAULTS, StepEvent},
};

/// The event, and the record with any further lines of the source that the model will be shown.
type CheckOutcome = (CandidateRecord, StepEvent);

pub async fn read_reply(
    client: &JobClient,
    record: CandidateRecord,
    text: String,
) -> Result<CheckOutcome, Error> {
    with_reader(client, record, move |store, record, reader| {
        let notices = match ModelReply::parse(&text) {
            Ok(ModelReply::Plan(it)) if record.is_browser_turn() => {
                return check_verdict(reader, it);
            }
            Ok(ModelReply::Plan(it)) if record.progress.is_baseline_turn => {
                let manifest = manifest_of(&record.checked_plan()?)?;
                return conversation::baseline::read(store, reader.files, &manifest, it);
            }
            Ok(ModelReply::Plan(plan)) => return Ok(StepEvent::PlanProposed(plan)),
            Ok(ModelReply::Inspect(requests)) => {
                let notices = requests.0.into_iter().map(|it| {
                    let lines = it.first_line.unwrap_or(1)..=it.last_line.unwrap_or(usize::MAX);
                    Ok(format!("{:?}: {}", it.path, reader.inspect(&it.path, lines)?.notice))
                });
                notices.collect::<Result<_, Error>>()?
            }
            Ok(ModelReply::FindPaths(search)) => {
                let found = reader.find_paths(&search.contains, search.under.as_ref());
                vec![format!("{:?}: {found}", search.contains)]
            }
            Ok(ModelReply::FindText(search)) => {
                let found = reader.find_text(&search.contains, search.under.as_ref())?;
                vec![format!("{:?}: {found}", search.contains)]
            }
            Err(faults) => {
                let notice = |fault| format!("the reply is refused: {fault}");
                faults.iter().take(MAX_FAULTS).map(notice).collect()
            }
        };
        Ok(StepEvent::ReplyAnswered { notices })
    })
    .await
}

pub async fn check_plan(
    client: &JobClient,
    record: CandidateRecord,
) -> Result<CheckOutcome, Error> {
    let config = client.config.clone();
    with_reader(client, record, move |store, record, reader| {
        let offers = setup::offers(store, &config, &record.provisions)?;
        let faults = match Plan::read(record.progress.plan.get_or_insert_default()) {
            Ok(plan) => find_faults(store, &plan, record, reader, &offers)?,
            Err(faults) => faults,
        };
        let faults = faults.into_iter().map(|it| it.within("plan")).collect();
        let has_guessed = reader.reading.used_bytes > record.reading.used_bytes;
        Ok(StepEvent::PlanChecked { faults, has_guessed })
    })
    .await
}

async fn with_reader(
    client: &JobClient,
    mut record: CandidateRecord,
    work: impl FnOnce(&Store, &mut CandidateRecord, &mut SourceReader) -> Result<StepEvent, Error>
    + Send
    + 'static,
) -> Result<CheckOutcome, Error> {
    let budget = client.config.authoring.source_bytes();
    let done = client.engine.with(move |store| {
        let files = record.open_source(store)?;
        let mut reader = SourceReader { files: &files, reading: record.reading.clone(), budget };
        let event = work(store, &mut record, &mut reader)?;
        Ok((CandidateRecord { reading: reader.reading, ..record }, event))
    });
    done.await
}

fn check_verdict(reader: &mut SourceReader, given: Object) -> Result<StepEvent, Error> {
    let BrowserVerdict { citations, reason, usable } =
        match validate::read(&mut given.into(), "plan") {
            Ok(verdict) => verdict,
            Err(faults) => return Ok(StepEvent::BrowserVerdictRefused(faults)),
        };
    let mut faults = Vec::new();
    for (index, citation) in citations.iter().enumerate() {
        let at = format!("plan.citations[{index}]");
        faults.extend(reader.check_citation(citation, false)?.map(|it| it.within(&at)));
    }
    if citations.is_empty() {
        faults.push(Fault::new("plan.citations", "quote the source that decides it"));
    }
    Ok(match faults.is_empty() {
        true => StepEvent::BrowserJudged { is_usable: usable, reason },
        false => StepEvent::BrowserVerdictRefused(faults),
    })
}

fn find_faults(
    store: &Store,
    plan: &Plan,
    record: &CandidateRecord,
    reader: &mut SourceReader,
    offers: &[RuntimeOffer],
) -> Result<Vec<Fault>, Error> {
    let (mut faults, is_persons) = (rules::check(plan), record.progress.is_persons_plan);
    if faults.is_empty() {
        faults.extend(check_package(store, plan, record).err());
    }
    for (at, citation) in plan.all_citations() {
        faults.extend(reader.check_citation(citation, is_persons)?.map(|it| it.within(&at)));
    }
    faults.extend(check_edits(plan, reader, is_persons)?);

    let is_unobservable = plan.kind == PlanKind::Interactive && plan.operations.is_empty();
    if is_unobservable && record.provisions.baseline.is_none() && !is_persons {
        faults.push(Fault::new("operations", "add an export, since a review compares only those"));
    }
    let needs_display = plan.kind == PlanKind::Interactive && record.provisions.runtime.is_none();
    match offers.iter().find(|it| it.name == *record.runtime_for(plan)) {
        None => {
            let names = json!(Vec::from_iter(offers.iter().map(|it| &it.name)));
            faults.push(Fault::new("runtime", format!("this worker knows only {names}")));
        }
        Some(RuntimeOffer { has_display: Some(false), .. }) if needs_display => {
            let reason = "it has no display; name one whose hasDisplay is true";
            faults.push(Fault::new("runtime", reason));
        }
        Some(_) => {}
    }
    let promised = record.progress.promised.clone().filter(|_| !is_persons);
    if let Some(Ok(before)) = promised.map(|mut it| Plan::read(&mut it)) {
        let mut before = promises::without(before, &record.progress.unprovable);
        before.build.without.extend(record.progress.not_found.clone());
        faults.extend(promises::check(&before, plan, |name| is_option(reader.files, name)));
    }
    Ok(faults)
}

/// Whether any build file has `name` as a word. A file that the worker fails to read might have it.
fn is_option(files: &Files, name: &str) -> bool {
    let option_files = sources::build_systems().map(|it| it.plan_rules.option_files);
    let build_file = pattern(&Vec::from_iter(option_files).join("|"));
    let word = pattern(&format!(r"(\A|[^\w-]){}([^\w-]|\z)", regex_lite::escape(name)));
    let paths = files.inventory.entries().iter().map(|it| &it.path);
    paths
        .filter(|it| build_file.is_match(it.as_str()))
        .any(|path| text_of(files, path).map_or(true, |it| word.is_match(&it.or_empty())))
}

/// Returns the plan's manifest as far as that is known without a build.
fn manifest_of(plan: &Plan) -> Result<Manifest, Fault> {
    let text = json!(plan.manifest(&plan.runtime, None, &Default::default(), &[])).to_string();
    Manifest::parse(text.as_bytes())
        .map_err(|it| Fault::new("", format!("its package is refused: {it}")))
}

fn check_package(store: &Store, plan: &Plan, record: &CandidateRecord) -> Result<(), Fault> {
    let manifest = manifest_of(plan)?;
    let Some(baseline) = &record.provisions.baseline else { return Ok(()) };
    baseline::check_cases(store, &manifest, baseline).map(drop).map_err(|fault| {
        let fault = fault.within("baseline");
        Fault::new("operations", format!("they and the baseline do not fit: {fault}"))
    })
}

fn check_edits(
    plan: &Plan,
    reader: &mut SourceReader,
    is_persons: bool,
) -> Result<Vec<Fault>, Error> {
    let (all, mut faults) = (&plan.build.edits, Vec::new());
    let by_file = match edits::by_file(all) {
        _ if all.is_empty() => return Ok(faults),
        Ok(by_file) => by_file,
        Err(fault) => return Ok(vec![fault.within("build")]),
    };
    for (index, edit) in all.iter().enumerate() {
        let (at, path) = (format!("build.edits[{index}]"), &edit.path);
        let citation = Citation { path: path.clone(), quote: edit.find.clone() };
        if !is_persons && let Some(fault) = reader.check_citation(&citation, false)? {
            faults.push(Fault { field: fault.field.replace("quote", "find"), ..fault }.within(&at));
            continue;
        }
        // Edits that each apply alone may still overlap, so a file's edits are also applied together.
        let mut applied = edits::apply(reader.files, path, &[edit]);
        if applied.is_ok() && all[index + 1..].iter().all(|it| it.path != *path) {
            applied = edits::apply(reader.files, path, &by_file[path]);
        }
        match applied {
            Err(error) if error.is_worker_fault() => return Err(error.into()),
            Err(error) => faults.push(Fault::new(at, error)),
            Ok(_) => {}
        }
    }
    Ok(faults)
}
