//! What a kind of job must supply. The engine does everything else in the same way for all kinds.

use std::collections::HashSet;

use stillmade_domain::JobError;
use stillmade_engine::{JobPlan, NextStep, ResultCheck, RunPlan, RunResult};
use stillmade_policy::config::Config;
use stillmade_protocol::{supervisor::check_commands, worker::Error};
use stillmade_store::Store;

use crate::context::JobContext;

/// A value of the implementing type holds what `check` needs to remember from `plan`.
pub trait JobKind: Send + Sync + Sized + 'static {
    type Request: Send;
    /// Planning that reads a source's files needs much memory, so such requests take turns.
    const READS_SOURCE: bool = false;

    /// Validates the request and plans the job's first run. Nothing runs yet.
    fn plan(
        store: &Store,
        config: &Config,
        context: JobContext,
        request: Self::Request,
    ) -> Result<JobPlan, Error>;

    /// Checks what a run left behind, and returns either the job's outputs or the next run.
    fn check(self, store: &Store, result: RunResult) -> Result<NextStep, JobError>;

    fn into_check(self) -> ResultCheck {
        Box::new(|store, result| self.check(store, result))
    }
}

/// Refuses a run that the supervisor would refuse later, while the error can still name a field of
/// the request.
pub fn check_run(run: &RunPlan, commands_field: &str, outputs_field: &str) -> Result<(), Error> {
    check_commands(&run.commands()).map_err(|reason| Error::invalid(commands_field, reason))?;
    let most = run.profile.outputs.files;
    if run.outputs.len() as u64 > most {
        return Err(Error::invalid(outputs_field, format!("a job returns at most {most} files")));
    }
    let mut seen = HashSet::new();
    for (index, path) in run.outputs.iter().map(|it| &it.path).enumerate() {
        let field = format!("{outputs_field}[{index}]");
        run.locate(path).map_err(|error| Error::invalid(&field, error))?;
        if !seen.insert(path) {
            return Err(Error::invalid(field, format!("{path:?} is given twice")));
        }
    }
    Ok(())
}
