//! Measures the configured model on a list of repositories.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stillmade_protocol::{
    CandidateId, GrantId, Name, RelativePath, json,
    worker::{Blocker, CandidateState, Dollars, GetProvider, StopCandidate},
};

use super::candidate::{Target, grant, revoke, work_on};
use crate::{
    arguments::{NewCandidate, Payment, Provisions, Subdir},
    error::{AtPath, ExitStatus, Result, refuse},
    input::{MAX_FILE_BYTES, read_json},
    output::{self, Table, counted, say},
    shell::this_command,
    source::SourceKind,
    worker,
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
const NOT_MEASURED: [&str; 13] = [
    "bad-signature",
    "baseline-invalid",
    "interrupted",
    "layer-failed",
    "mirror-mismatch",
    "mirror-unreachable",
    "missing-runtime",
    "no-mirror",
    "provider-busy",
    "provider-refused",
    "refused",
    "source-limit",
    "worker-fault",
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ListedSource {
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
struct Evaluation {
    source: String,
    candidate: Option<CandidateId>,
    measured: bool,
    admitted: bool,
    /// The candidate passed its trial, and its review needs a baseline that a person must supply.
    awaits_baseline: bool,
    turns: usize,
    expense_micros: u64,
    charged_micros: u64,
    missing: Vec<Blocker>,
}

impl Evaluation {
    fn has_any(&self, causes: &[&str]) -> bool {
        self.missing.iter().any(|it| causes.contains(&it.cause.as_str()))
    }
}

pub async fn evaluate(list: &Path, payment: &Payment) -> Result<ExitStatus> {
    let entries = read(list)?;
    let provider = worker::call(&GetProvider { probe: None }).await?;
    if let Some(obstacle) = &provider.obstacle {
        refuse!("{obstacle}");
    }
    let Some(grant) = grant(payment).await? else {
        refuse!(
            "an evaluation needs an account to pay for the model; run: {} --account NAME --max-spend DOLLARS",
            this_command()
        );
    };
    let (mut rows, listed) = (Vec::new(), entries.len());
    for entry in entries {
        if rows.push_mut(measure(list, entry, grant).await).has_any(&ENDS_EVALUATION) {
            break;
        }
    }
    revoke(Some(grant), payment).await;

    let measured = rows.iter().filter(|it| it.measured).count();
    let admitted = rows.iter().filter(|it| it.admitted).count();
    let awaiting = rows.iter().filter(|it| it.awaits_baseline).count();
    let turns: usize = rows.iter().map(|it| it.turns).sum();
    let expense: u64 = rows.iter().map(|it| it.expense_micros).sum();
    let charged: u64 = rows.iter().map(|it| it.charged_micros).sum();
    let share = (measured > 0).then(|| admitted as f64 / measured as f64);
    let (model, endpoint) = (provider.model, provider.endpoint);
    output::document(&json!({
        "model": model, "endpoint": endpoint, "listed": listed, "measured": measured,
        "admitted": admitted, "admittedShare": share, "awaitingBaseline": awaiting, "turns": turns,
        "expenseMicros": expense, "chargedMicros": charged, "repositories": rows,
    }));
    Table::of(&rows)
        .column("SOURCE", |it| &it.source)
        .column("RESULT", |it| it.missing.last().map_or("admitted", |blocker| &blocker.cause))
        .column("TURNS", |it| it.turns)
        .column("COST", |it| Dollars(it.expense_micros))
        .print();
    let share = share.map(|it| format!(" ({:.0}%)", 100.0 * it)).unwrap_or_default();
    let cost = format!("in {}, for {}", counted(turns, "turn"), Dollars(expense));
    say!("{model} at {endpoint}: {admitted} of {measured} admitted{share}, {cost}.");
    if awaiting > 0 {
        say!("{awaiting} more got through a trial, and lack a baseline.");
    }
    if measured < listed {
        say!("{} of the {listed} listed could not be measured.", listed - measured);
    }
    for row in rows.iter().filter(|it| !it.measured) {
        row.missing.last().iter().for_each(|blocker| say!("{}: {}", row.source, blocker.detail));
    }
    Ok(ExitStatus::success_if(measured == listed))
}

fn read(list: &Path) -> Result<Vec<ListedSource>> {
    let values: Vec<Value> = read_json(list, MAX_FILE_BYTES)?;
    if !(1..=MAX_REPOSITORIES).contains(&values.len()) {
        refuse!("{}: a list has 1 to {MAX_REPOSITORIES} repositories", list.display());
    }
    let whole = |value: Value| if value.is_string() { json!({"source": value}) } else { value };
    json::decode(&Value::from_iter(values.into_iter().map(whole)).to_string()).at_path(list)
}

async fn measure(list: &Path, entry: ListedSource, grant: GrantId) -> Evaluation {
    let ListedSource { source, commit, subdir, baseline, runtime, native } = entry;
    let mut row = Evaluation { source: source.to_string_lossy().into(), ..Evaluation::default() };
    let beside_list = |path: PathBuf| list.with_file_name("").join(path);
    let is_local = SourceKind::of(&source).map_or(true, SourceKind::is_local);
    let source = Some(if is_local { beside_list(source) } else { source });
    let (subdir, baseline) = (Some(Subdir(subdir)), baseline.map(beside_list));
    let new = NewCandidate { source, commit, subdir, project: None, request_id: None };
    let given = Provisions { baseline, runtime, native, ..Provisions::default() };
    let details = match work_on(Target::New(new), &given, Some(grant)).await {
        Ok(details) => details,
        Err(error) => {
            let cause = if error.status == ExitStatus::Fault { "worker-lost" } else { "refused" };
            return Evaluation { missing: vec![Blocker::new(cause, error.message)], ..row };
        }
    };
    // Stop a candidate that is waiting for a runtime, so that it spends nothing after its cost has
    // been counted. If this call fails, the candidate stops when its grant ends.
    let _ = worker::call(&StopCandidate { candidate: details.candidate.candidate }).await;
    row.candidate = Some(details.candidate.candidate);
    row.admitted = details.candidate.state == CandidateState::Admitted;
    row.turns = details.turns.iter().filter(|it| it.counts()).count();
    row.expense_micros = details.turns.iter().filter_map(|it| it.expense_micros).sum();
    row.charged_micros = details.charged_micros;
    row.missing = details.candidate.missing;
    row.measured = row.turns > 0 && !row.has_any(&ENDS_EVALUATION) && !row.has_any(&NOT_MEASURED);
    row.awaits_baseline = row.has_any(&["gate-lacking"]);
    row
}
