//! The table of job kinds. Each kind is one module that implements [`JobKind`] for its request.

pub mod build;
pub mod desktop;
pub mod exec;
pub mod fetch;
pub mod glue;
mod media;
pub mod operation;

use std::sync::Arc;

use stillmade_engine::{JobPlan, transactions::lookup::expect_project};
use stillmade_policy::config::Config;
use stillmade_protocol::worker::{Error, Submit};
use stillmade_store::Store;

use crate::{context::JobContext, job_kind::JobKind};

/// Each line has the field of `Submit` that asks for a kind, and takes the request out of that field.
const KINDS: &[(&str, TakeRequest)] = &[
    ("exec", |submit| submit.exec.take().map(Planner::new)),
    ("build", |submit| submit.build.take().map(Planner::new)),
    ("run", |submit| submit.run.take().map(Planner::new)),
    ("media", |submit| submit.media.take().map(Planner::new)),
    ("fetch", |submit| submit.fetch.take().map(Planner::new)),
    ("glue", |submit| submit.glue.take().map(Planner::new)),
    ("desktop", |submit| submit.desktop.take().map(Planner::new)),
];

type TakeRequest = fn(&mut Submit) -> Option<Planner>;
type PlanFunction = dyn FnOnce(&Store, &Config, JobContext) -> Result<JobPlan, Error> + Send;

/// A request of any kind, bound to the code that plans it.
struct Planner {
    reads_source: bool,
    plan: Box<PlanFunction>,
}

impl Planner {
    fn new<K: JobKind>(request: K) -> Self {
        let plan: Box<PlanFunction> =
            Box::new(|store, config, context| request.plan(store, config, context));
        Self { reads_source: K::READS_SOURCE, plan }
    }
}

/// Plans the job that `request` asks for. A package's operation cannot read the `hidden_paths`.
pub async fn plan(
    store: &Arc<Store>,
    config: Arc<Config>,
    mut request: Submit,
    hidden_paths: Option<Vec<String>>,
) -> Result<JobPlan, Error> {
    if request.placement.is_some() && (request.project.is_none() || request.run.is_none()) {
        return Err(Error::invalid("placement", "it needs a project, and only run has one"));
    }
    let requested = Vec::from_iter(KINDS.iter().filter_map(|(_, take)| take(&mut request)));
    let Ok([Planner { reads_source, plan }]) = <[_; 1]>::try_from(requested) else {
        let fields = Vec::from_iter(KINDS.iter().map(|(field, _)| *field));
        let (last, others) = fields.split_last().expect("the table is not empty");
        let reason = format!("give exactly one of {} and {last}", others.join(", "));
        return Err(Error::invalid("", reason));
    };
    let plan = move |store: &Store| {
        if let Some(project) = &request.project {
            store.read(|records| expect_project(records, project))?;
        }
        let context = JobContext {
            request_id: request.request_id.as_ref(),
            project: request.project.as_ref(),
            placement: request.placement.as_ref(),
            ceilings: request.ceilings,
            timeout_seconds: request.timeout_seconds,
            hidden_paths: hidden_paths.as_deref(),
            ..JobContext::default()
        };
        plan(store, &config, context)
    };
    if reads_source { store.with_source(plan).await } else { store.with(plan).await }
}
