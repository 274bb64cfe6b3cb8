//! What a kind of job must supply. The engine does everything else in the same way for all kinds.

use std::collections::HashSet;

use stillmade_engine::{JobPlan, RunPlan};
use stillmade_package::ensure;
use stillmade_policy::config::Config;
use stillmade_protocol::{supervisor::check_commands, worker::Error};
use stillmade_store::Store;

use crate::context::JobContext;

/// Each kind implements this trait for the type of its request.
pub trait JobKind: Send + 'static {
    /// Planning that reads a source's files needs much memory, so such requests take turns.
    const READS_SOURCE: bool = false;

    /// Validates the request and plans the job's first run. Nothing runs yet. The run carries a
    /// check, which turns what the run left behind into the job's outputs or into the next run.
    fn plan(self, store: &Store, config: &Config, context: JobContext) -> Result<JobPlan, Error>;
}

/// Refuses a run that the supervisor would refuse later, while the error can still name a field of
/// the request.
pub fn check_run(run: &RunPlan, commands_field: &str, outputs_field: &str) -> Result<(), Error> {
    check_commands(&run.commands()).map_err(|reason| Error::invalid(commands_field, reason))?;
    let (count, most) = (run.outputs.len() as u64, run.profile.outputs.files);
    ensure(count <= most, outputs_field, format!("a job returns at most {most} files"))?;
    let mut seen = HashSet::new();
    for (index, path) in run.outputs.iter().map(|it| &it.path).enumerate() {
        let field = format!("{outputs_field}[{index}]");
        run.locate(path).map_err(|error| Error::invalid(&field, error))?;
        ensure(seen.insert(path), field, format!("{path:?} is given twice"))?;
    }
    Ok(())
}
