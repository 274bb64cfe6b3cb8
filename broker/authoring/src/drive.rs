//! Takes a candidate from one step to the next, until it is admitted or left as a draft.

use stillmade_engine::ledger::Ledger;
use stillmade_jobs::sources;
use stillmade_policy::config::Config;
use stillmade_protocol::{
    journal,
    json::Error as Fault,
    worker::{CandidateState, Error, Lack, Object},
};
use tracing::error;

use crate::{
    Authoring,
    attempt::Outcome,
    candidate::{Next, Record},
    check::{check, cite},
    conversation::{
        reading::Reader,
        reply::{BrowserPlan, Reply},
    },
    live::Live,
    setup,
};

const MAX_FAULTS: usize = 32;

pub fn stopped() -> Lack {
    Lack::new("stopped", "it was stopped, and can be resumed")
}

pub fn draining() -> Lack {
    Lack::new("worker-busy", "the worker is draining")
}

impl Authoring {
    pub(crate) async fn drive(&self, live: &Live) {
        while !live.record.borrow().summary.state.has_ended() {
            let Err(error) = self.step(live).await else { continue };
            let mut record = live.get();
            record.leave_as_draft(vec![Lack::new(
                "worker-fault",
                format!("{error}; it can be resumed"),
            )]);
            if let Err(error) = live.commit(&self.desk, record.clone()).await {
                error!(
                    message_id = journal::WORKER_FAULT,
                    "Cannot store candidate {}: {error}", record.summary.candidate
                );
                live.publish(record);
            }
        }
    }

    async fn step(&self, live: &Live) -> Result<(), Error> {
        let (mut record, config) = (live.get(), self.desk.config.clone());
        match record.next {
            _ if !record.obstacles.is_empty() && !record.is_browser_turn() => {
                record.leave_as_draft(record.obstacles.clone())
            }
            Next::Ask if record.is_stuck() => {
                let stuck = Lack::new(
                    "no-progress",
                    "three plans in a row failed in the same way, so the baseline or the source may be at fault",
                );
                record.leave_as_draft(record.faults.iter().cloned().chain([stuck]).collect());
            }
            Next::Ask | Next::AskShorter => {
                let Err(lack) = self.take_turn(live).await? else { return Ok(()) };
                record = live.get();
                // Whoever gave only a plan did not ask for a model.
                let is_worth_saying = lack.cause != "grant-missing" || record.faults.is_empty();
                record.leave_as_draft(
                    record.faults.iter().cloned().chain(is_worth_saying.then_some(lack)).collect(),
                );
            }
            Next::Read(_) | Next::Check => {
                record = self.desk.ledger(move |ledger| consider(ledger, &config, record)).await?
            }
            Next::Try => {
                let outcome = live.unless_stopped(self.attempt(live)).await.transpose()?;
                record = live.get();
                match outcome.unwrap_or_else(|| Outcome::Lacking(vec![stopped()])) {
                    Outcome::Admitted => record.summary.state = CandidateState::Admitted,
                    Outcome::Lacking(missing) => record.leave_as_draft(missing),
                    Outcome::Failed(fault) => record.send_back(vec![fault]),
                }
            }
        }
        live.commit(&self.desk, record).await
    }
}

/// Acts on a reply, or checks a plan. It blocks.
fn consider(ledger: &Ledger, config: &Config, mut record: Record) -> Result<Record, Error> {
    let (store, summary) = (&ledger.store, &record.summary);
    let files = sources::open(
        store,
        store
            .read(|records| sources::load(records, summary.source, summary.project.as_ref()))?
            .tree,
    )?;
    let mut reading = record.reading.clone();
    let mut reader =
        Reader { files: &files, reading: &mut reading, budget: config.authoring.source_bytes() };
    match std::mem::replace(&mut record.next, Next::Ask) {
        Next::Read(text) => read(&mut record, &mut reader, &text)?,
        _ => {
            let offers = setup::offers(ledger, config, &record.provisions)?;
            let faults = check(&mut record, &mut reader, &offers)?;
            record.has_guessed = reader.reading.used_bytes > record.reading.used_bytes;
            if faults.is_empty() {
                (record.promised, record.faults, record.next) =
                    (record.plan.clone(), Vec::new(), Next::Try);
                record.note("plan", "the plan is well-formed, and has proved nothing yet");
            } else {
                refuse(&mut record, faults.into_iter().map(|it| it.within("plan")).collect());
            }
        }
    }
    record.reading = reading;
    Ok(record)
}

fn read(record: &mut Record, reader: &mut Reader, text: &str) -> Result<(), Error> {
    match Reply::parse(text) {
        Err(faults) => record
            .notices
            .extend(faults.iter().take(MAX_FAULTS).map(|it| format!("the reply is refused: {it}"))),
        Ok(Reply::Inspect(requests)) => {
            for request in requests {
                let lines =
                    request.first_line.unwrap_or(1)..=request.last_line.unwrap_or(usize::MAX);
                let (Ok(notice) | Err(notice)) = reader.inspect(&request.path, lines)?;
                record.notices.push(format!("{:?}: {notice}", request.path));
            }
        }
        Ok(Reply::FindPaths(search)) => {
            record.notices.push(format!(
                "{:?}: {}",
                search.contains,
                reader.find_paths(&search.contains, search.under.as_ref())
            ));
        }
        Ok(Reply::Plan(plan)) if record.is_browser_turn() => {
            judge_browser_route(record, reader, plan)?
        }
        Ok(Reply::Plan(plan)) => {
            (record.plan, record.is_persons_plan, record.next) = (Some(plan), false, Next::Check)
        }
    }
    record.notices.clone().into_iter().for_each(|it| record.note("conversation", it));
    Ok(())
}

fn judge_browser_route(
    record: &mut Record,
    reader: &mut Reader,
    plan: Object,
) -> Result<(), Error> {
    let (plan, mut faults) = match BrowserPlan::read(plan) {
        Ok(plan) => (Some(plan), Vec::new()),
        Err(faults) => (None, faults),
    };
    for (index, citation) in plan.iter().flat_map(|it| &it.citations).enumerate() {
        faults.extend(
            cite(reader, citation, false)?
                .err()
                .map(|(key, reason)| Fault::new(format!("plan.citations[{index}].{key}"), reason)),
        );
    }
    if plan.as_ref().is_some_and(|it| it.citations.is_empty()) {
        faults.push(Fault::new("plan.citations", "quote the source that decides it"));
    }
    let Some(BrowserPlan { reason, usable, .. }) = plan.filter(|_| faults.is_empty()) else {
        refuse(record, faults);
        return Ok(());
    };
    record.faults.clear();
    if usable {
        let clues = record.browser_clues();
        let detail = format!(
            "a browser route is preferred ({clues}), and this worker builds none; ask for a native adapter to go on here; the model says, unverified: {reason}"
        );
        record.leave_as_draft(vec![Lack::new("browser-route", detail)]);
    } else {
        record.has_left_browser = true;
        record.note("plan", format!("the model finds the browser route unusable: {reason}"));
    }
    Ok(())
}

fn refuse(record: &mut Record, faults: Vec<Fault>) {
    let shown = faults.len().min(MAX_FAULTS);
    record.send_back(faults[..shown].iter().map(|it| Lack::new("plan-invalid", it)).collect());
    record
        .note("plan", format!("the plan is refused; fault 1 of {} is {}", faults.len(), faults[0]));
}
