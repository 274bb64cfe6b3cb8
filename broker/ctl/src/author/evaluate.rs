//! Measures the configured model on a list of repositories.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stillmade_protocol::{
    CandidateId, GrantId, Name, RelativePath, json,
    varlink::MAX_REQUEST_BYTES,
    worker::{CandidateState, Dollars, GetProvider, Lack, StopCandidate},
};

use super::candidate::{Target, grant, revoke, work_on};
use crate::{
    arguments::{Author, Payment, Provisions, Subdir},
    error::{AtPath, CommandError, ExitStatus, Result},
    input::read_text,
    output::{Output, counted},
    source::SourceKind,
    worker::Worker,
};

const MAX_REPOSITORIES: usize = 1000;
/// These causes end the evaluation, because every remaining repository would fail in the same way.
const ENDS_EVALUATION: [&str; 15] = [
    "account-limit",
    "global-limit",
    "grant-expired",
    "grant-limit",
    "grant-revoked",
    "key-refused",
    "model-missing",
    "model-shut-down",
    "model-substituted",
    "provider-quota",
    "provider-unreachable",
    "stopped",
    "turn-unsettled",
    "worker-busy",
    "worker-lost",
];
/// These causes are not the model's fault, so the repository is left out of the admitted share.
const NOT_MEASURED: [&str; 9] = [
    "baseline-invalid",
    "interrupted",
    "missing-package",
    "missing-runtime",
    "provider-busy",
    "provider-refused",
    "refused",
    "source-limit",
    "worker-fault",
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    source: PathBuf,
    commit: Option<String>,
    subdir: Option<RelativePath>,
    baseline: Option<PathBuf>,
    runtime: Option<Name>,
    #[serde(default)]
    native: bool,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    source: String,
    candidate: Option<CandidateId>,
    measured: bool,
    admitted: bool,
    /// The candidate passed its trial, and its review needs a baseline that a person must supply.
    awaits_baseline: bool,
    turns: usize,
    expense_micros: u64,
    charged_micros: u64,
    missing: Vec<Lack>,
}

pub async fn evaluate(
    worker: &mut Worker,
    list: &Path,
    payment: Payment,
    output: Output,
) -> Result<ExitStatus> {
    let (entries, provider) = (read(list)?, worker.call(&GetProvider { probe: None }).await?);
    provider.obstacle.iter().try_for_each(|it| Err(CommandError::refused(it)))?;
    let grant = grant(worker, &payment).await?.ok_or_else(|| {
        CommandError::refused(
            "an evaluation needs an account to pay for the model; give --account and --max-spend",
        )
    })?;
    let (mut rows, listed) = (Vec::<Row>::new(), entries.len());
    for entry in entries {
        rows.push(measure(worker, list, entry, grant, output).await);
        if rows.last().is_some_and(|row| {
            row.missing.iter().any(|it| ENDS_EVALUATION.contains(&it.cause.as_str()))
        }) {
            break;
        }
    }
    revoke(Some(grant).filter(|_| payment.grant.is_none())).await;

    let (measured, admitted) = (
        rows.iter().filter(|it| it.measured).count(),
        rows.iter().filter(|it| it.admitted).count(),
    );
    let awaiting = rows.iter().filter(|it| it.awaits_baseline).count();
    let sum = |of: fn(&Row) -> u64| rows.iter().map(of).sum::<u64>();
    let (turns, expense, charged) =
        (sum(|it| it.turns as u64), sum(|it| it.expense_micros), sum(|it| it.charged_micros));
    let share = (measured > 0).then(|| admitted as f64 / measured as f64);
    output.document(&json!({
        "model": provider.model, "endpoint": provider.endpoint, "listed": listed, "measured": measured, "admitted": admitted,
        "admittedShare": share, "awaitingBaseline": awaiting, "turns": turns, "expenseMicros": expense, "chargedMicros": charged, "repositories": rows,
    }));
    let row = |it: &Row| {
        let result = it.missing.last().map_or("admitted".into(), |it| it.cause.clone());
        [it.source.clone(), result, it.turns.to_string(), Dollars(it.expense_micros).to_string()]
    };
    output.table(["SOURCE", "RESULT", "TURNS", "COST"], rows.iter().map(row));
    let share = share.map(|it| format!(" ({:.0}%)", 100.0 * it)).unwrap_or_default();
    output.text(&format!(
        "{} at {}: {admitted} of {measured} admitted{share}, in {}, for {}.\n",
        provider.model,
        provider.endpoint,
        counted(turns, "turn"),
        Dollars(expense)
    ));
    if awaiting > 0 {
        output.text(&format!("{awaiting} more got through a trial, and lack a baseline.\n"));
    }
    if measured < listed {
        output.text(&format!(
            "{} of the {listed} listed could not be measured.\n",
            listed - measured
        ));
    }
    for row in rows.iter().filter(|it| !it.measured) {
        row.missing
            .last()
            .iter()
            .for_each(|it| output.text(&format!("{}: {}\n", row.source, it.detail)));
    }
    Ok(if measured == listed { ExitStatus::Success } else { ExitStatus::Failed })
}

fn read(list: &Path) -> Result<Vec<Entry>> {
    let values: Vec<Value> =
        json::parse(read_text(list, MAX_REQUEST_BYTES as u64)?.as_bytes()).at_path(list)?;
    if !(1..=MAX_REPOSITORIES).contains(&values.len()) {
        return Err(CommandError::at(
            list,
            format!("a list has 1 to {MAX_REPOSITORIES} repositories"),
        ));
    }
    let whole = |value: Value| if value.is_string() { json!({"source": value}) } else { value };
    json::decode(&Value::from_iter(values.into_iter().map(whole)).to_string()).at_path(list)
}

async fn measure(
    worker: &mut Worker,
    list: &Path,
    entry: Entry,
    grant: GrantId,
    output: Output,
) -> Row {
    let Entry { source, commit, subdir, baseline, runtime, native } = entry;
    let mut row = Row { source: source.to_string_lossy().into(), ..Row::default() };
    let beside = |path: &Path| list.with_file_name("").join(path);
    let source =
        Some(if matches!(SourceKind::of(&source), Ok(SourceKind::Url | SourceKind::Id(_))) {
            source
        } else {
            beside(&source)
        });
    let (command, project, request_id, provisions) = Default::default();
    let author = Author {
        command,
        source,
        commit,
        subdir: Some(Subdir(subdir)),
        project,
        request_id,
        provisions,
    };
    let given = Provisions {
        baseline: baseline.as_deref().map(beside),
        runtime,
        native,
        ..Provisions::default()
    };
    let details = match work_on(worker, Target::New(author.into()), given, Some(grant), output)
        .await
    {
        Ok(details) => details,
        Err(error) => {
            let cause = if error.status == ExitStatus::Fault { "worker-lost" } else { "refused" };
            return Row { missing: vec![Lack::new(cause, error.message)], ..row };
        }
    };
    // Stop a candidate that is waiting for a runtime, so that it spends nothing after its cost has
    // been counted. If this call fails, the candidate stops when its grant ends.
    let _ = worker.call(&StopCandidate { candidate: details.candidate.candidate }).await;
    (row.candidate, row.admitted) =
        (Some(details.candidate.candidate), details.candidate.state == CandidateState::Admitted);
    row.turns = details.turns.iter().filter(|it| it.counts()).count();
    (row.expense_micros, row.charged_micros) =
        (details.turns.iter().filter_map(|it| it.expense_micros).sum(), details.charged_micros);
    row.missing = details.candidate.missing;
    let has = |causes: &[&str]| row.missing.iter().any(|it| causes.contains(&it.cause.as_str()));
    row.measured = row.turns > 0 && !has(&ENDS_EVALUATION) && !has(&NOT_MEASURED);
    row.awaits_baseline = has(&["gate-lacking"]);
    row
}
