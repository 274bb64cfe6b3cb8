//! Runs a baseline's cases on the original alone, and so finds the results that they expect.
//!
//! Whatever goes wrong here is the baseline's fault and never the package's. A message therefore tells
//! only of the original's own jobs, and the conversation that wrote the baseline may be shown it.

use std::{collections::BTreeMap, fmt::Display};

use stillmade_package::Kind;
use stillmade_protocol::{Name, worker::Error};

use super::{
    baseline::CheckedCase,
    chain,
    comparison::{EXACT, changed_ports, first_mismatch},
    variation::vary_edit,
};
use crate::{
    original::{Procedure, gesture, gesture::Gesture, refuse},
    port_values::{PortValues, outputs_of},
    test_project::{TestError, TestJob, TestProject, TestSession, succeeded},
};

/// The original software, as a package in a test project of its own.
pub struct Original {
    pub project: TestProject,
    pub procedure: Procedure,
}

/// Blames the baseline for a failure of the original.
pub fn blame(when: impl Display, error: TestError) -> Error {
    match error {
        TestError::Package(finding) => {
            let evidence = finding.evidence.map(|it| format!("\n{it}")).unwrap_or_default();
            refuse(format!("{when}, with the original alone, {}{evidence}", finding.detail))
        }
        TestError::Worker(error) => error,
    }
}

impl Original {
    /// Gives each case the original's results. `program` lists the original's files.
    pub async fn observe(
        &mut self,
        cases: &mut [CheckedCase],
        program: &[String],
    ) -> Result<(), Error> {
        let (mut edits, mut runs): (Vec<_>, Vec<_>) =
            cases.iter_mut().partition(|it| it.is_for_session());
        for case in runs.iter().chain(edits.first()) {
            let (name, number) = (&case.operation, case.number);
            if self.procedure.operation(name).is_none() {
                return Err(refuse(format!(
                    "it does not say how to do {name}, which case {number} runs"
                )));
            }
        }
        self.observe_runs(&mut runs, program).await?;
        let Some(first) = edits.first_mut() else { return Ok(()) };
        complete_inputs(&mut self.project, first, &runs).await?;
        if first.kind != Kind::Export {
            return Err(refuse("the worker can observe a session only through an export"));
        }
        let (operation, inputs) = (first.operation.clone(), first.inputs.clone());
        let session = self.open("observed", &operation, &inputs).await?;
        self.observe_edits(&session, &mut edits).await?;
        self.project.discard(&session).await?;
        let inputs = self.project.inputs(&operation, &inputs).await?;
        let project = &mut self.project;
        let without = async {
            let session = project.open(TestJob::new("without", &inputs).hiding(program)).await?;
            project.await_window(&session).await?;
            Ok(project.discard(&session).await?)
        };
        expect_failure(without.await, "the session")
    }

    /// Each case runs twice, in two placements, because a result that varies by itself shows nothing.
    async fn observe_runs(
        &mut self,
        cases: &mut [&mut CheckedCase],
        program: &[String],
    ) -> Result<(), Error> {
        let (project, mut untried) =
            (&mut self.project, Vec::from_iter(cases.iter().map(|it| it.operation.clone())));
        for index in 0..cases.len() {
            let (earlier, rest) = cases.split_at_mut(index);
            let case = &mut *rest[0];
            complete_inputs(project, case, earlier).await?;
            let inputs = project.inputs(&case.operation, &case.inputs).await?;
            // The baseline's author knows the inputs, and long ones would crowd out the cause.
            let when = format!("in case {}", case.number);
            let mut results = Vec::new();
            for placement in ["first", "second"] {
                let ended = project.run(&case.operation, TestJob::new(placement, &inputs)).await;
                results.push(outputs_of(&ended.map_err(|it| blame(&when, it))?.conclusion));
            }
            let varying =
                changed_ports(project, [&results[0], &results[1]], case.tolerance).await?;
            if let Some(port) = varying.first() {
                let advice = "fix its random seed or its date, or give the case a tolerance";
                return Err(refuse(format!(
                    "{when}, two runs of the original differ at {port}; {advice}"
                )));
            }
            adopt(project, case, results.remove(0)).await?;
            if untried.contains(&case.operation) {
                untried.retain(|it| *it != case.operation);
                let without =
                    project.run(&case.operation, TestJob::new("second", &inputs).hiding(program));
                expect_failure(without.await, format!("the command of {}", case.operation))?;
            }
        }
        Ok(())
    }

    /// The original is never restarted, because only the package can save and restore its work.
    async fn observe_edits(
        &mut self,
        session: &TestSession,
        cases: &mut [&mut CheckedCase],
    ) -> Result<(), Error> {
        let mut before = BTreeMap::new();
        for case in cases.iter() {
            if !before.contains_key(&case.operation) {
                before.insert(case.operation.clone(), self.export(session, &case.operation).await?);
            }
        }
        let is_open = !cases.iter().any(|it| it.states_results());
        for case in cases {
            let when = format!("in case {}", case.number);
            if let Some(edit) = &mut case.recording {
                is_open.then(|| vary_edit(edit));
                self.project.play(session, edit).await.map_err(|it| blame(&when, it))?;
            }
            let found = self.export(session, &case.operation).await?;
            let earlier = before.insert(case.operation.clone(), found.clone()).unwrap_or_default();
            if changed_ports(&mut self.project, [&earlier, &found], EXACT).await?.is_empty() {
                let export = &case.operation;
                return Err(refuse(format!(
                    "{when}, the edit leaves the original's export {export} unchanged"
                )));
            }
            adopt(&mut self.project, case, found).await?;
        }
        Ok(())
    }

    /// Whether the application is given the file at this input. It gets no other input.
    pub fn opens(&self, port: &Name) -> bool {
        self.procedure.session.as_ref().is_some_and(|it| it.initial.as_ref() == Some(port))
    }

    /// Returns once the application is ready for the first edit.
    pub async fn open(
        &mut self,
        placement: &str,
        operation: &Name,
        inputs: &PortValues,
    ) -> Result<TestSession, Error> {
        let (when, inputs) =
            ("at the session's start", self.project.inputs(operation, inputs).await?);
        let session = self.project.open(TestJob::new(placement, &inputs)).await;
        let session = session.map_err(|it| blame(when, it))?;
        let start = self.procedure.session.as_ref().map(|it| it.start.clone()).unwrap_or_default();
        self.perform(&session, &start).await.map_err(|it| blame(when, it))?;
        Ok(session)
    }

    pub async fn export(
        &mut self,
        session: &TestSession,
        name: &Name,
    ) -> Result<PortValues, Error> {
        let known = self.procedure.operation(name);
        let gestures = known
            .ok_or_else(|| refuse(format!("it does not say how to do {name}")))?
            .gestures
            .clone();
        let exported = async {
            self.perform(session, &gestures).await?;
            self.project.export(session, name).await
        };
        let ended =
            exported.await.map_err(|it| blame(format!("after the gestures of {name}"), it))?;
        Ok(outputs_of(&ended.conclusion))
    }

    async fn perform(
        &mut self,
        session: &TestSession,
        gestures: &[Gesture],
    ) -> Result<(), TestError> {
        self.project.play(session, &gesture::record(gestures).map_err(refuse)?).await
    }
}

/// Adds the inputs that come from `earlier` cases, and makes up the files that are still missing.
async fn complete_inputs(
    project: &mut TestProject,
    case: &mut CheckedCase,
    earlier: &[&mut CheckedCase],
) -> Result<(), Error> {
    let (manifest, at) = (project.manifest.clone(), format!("baseline.cases[{}]", case.number - 1));
    for (name, origin) in &case.inputs_from {
        let port = manifest.operation(Some(&case.operation))?.1.inputs.get(name.as_str())?.clone();
        let source = earlier.iter().find(|it| it.number as u64 == origin.case);
        let result = source.and_then(|it| it.expected.get(&origin.output)).cloned();
        let input = project.client.store.with(move |store| chain::input(store, &port, result));
        let invalid = |reason| Error::invalid(format!("{at}.inputsFrom.{name}"), reason);
        case.inputs.insert(name.clone(), input.await?.map_err(invalid)?);
    }
    match project.fill_with_samples(&case.operation, &mut case.inputs).await? {
        Some(port) => Err(Error::invalid(
            at,
            format!("the worker cannot make up a file for {port}, so give one"),
        )),
        None => Ok(()),
    }
}

/// Makes `found` what a case expects, if that agrees with the results that the case states.
async fn adopt(
    project: &mut TestProject,
    case: &mut CheckedCase,
    found: PortValues,
) -> Result<(), Error> {
    if let Some(mismatch) = first_mismatch(project, &found, &case.expected, case.tolerance).await? {
        let reason =
            format!("the original alone gives another {} than this expects", mismatch.port);
        return Err(Error::invalid(format!("baseline.cases[{}]", case.number - 1), reason));
    }
    case.expected = found;
    Ok(())
}

fn expect_failure<T>(
    without_program: Result<T, TestError>,
    what: impl Display,
) -> Result<(), Error> {
    match succeeded(without_program).map_err(|it| blame("", it))? {
        true => Err(refuse(format!("{what} works even when it cannot read the original program"))),
        false => Ok(()),
    }
}
