//! Runs an operation on inputs that the review has varied, in the package and in the original alone.

use std::time::Instant;

use stillmade_package::Kind;
use stillmade_protocol::{
    Digest, Name,
    worker::{Conclusion, Error},
};

use super::{
    baseline::CheckedCase,
    comparison::{EXACT, changed_ports, first_mismatch},
};
use crate::{
    port_values::{PortValue, PortValues, describe, outputs_of},
    test_project::{TestError, TestFinding, TestJob, TestProject},
};

/// A made-up input can make a program hang, so such a run gets this many times the time of its case.
const PATIENCE_FACTOR: u64 = 10;
const MIN_PATIENCE_SECONDS: u64 = 20;

/// What one run left.
pub struct Observation {
    outputs: PortValues,
    state: Option<Digest>,
    file_bytes: u64,
}

/// The observations of the same inputs.
pub struct Outcome {
    package: Observation,
    original: Option<Observation>,
}

/// One case, whose inputs are varied one at a time.
pub struct Experiment<'a> {
    pub package: &'a mut TestProject,
    original: Option<&'a mut TestProject>,
    pub case: &'a CheckedCase,
    /// The cases that make the state from which this case starts.
    earlier: &'a [&'a CheckedCase],
    timeout_seconds: Option<u64>,
    /// What counts as no change, which is more than nothing only if the results vary by themselves.
    noise: Option<f64>,
    /// These outputs differ between two runs of the same inputs, so a change in them shows nothing.
    unsteady_ports: Vec<Name>,
    is_state_steady: bool,
}

impl Observation {
    fn of(end: &Conclusion) -> Self {
        let (state, file_bytes) =
            (end.revision.as_ref(), end.files.iter().map(|it| it.length).sum());
        Self { outputs: outputs_of(end), state: state.map(|it| it.saved.state), file_bytes }
    }
}

impl<'a> Experiment<'a> {
    /// Also returns the outcome of the case's own inputs.
    pub async fn start(
        package: &'a mut TestProject,
        original: Option<&'a mut TestProject>,
        case: &'a CheckedCase,
        earlier: &'a [&'a CheckedCase],
    ) -> Result<(Self, Outcome), TestError> {
        let earlier = if package.manifest.state.is_some() { earlier } else { &[] };
        let mut this = Self {
            package,
            original,
            case,
            earlier,
            timeout_seconds: None,
            noise: EXACT,
            unsteady_ports: Vec::new(),
            is_state_steady: true,
        };
        let (started_at, unsteady) = (Instant::now(), || {
            TestError::package(format!("case {} does not succeed each time", case.number))
        });
        let outcome = this.run(&case.inputs, "its own inputs").await?.ok_or_else(unsteady)?;
        let seconds = (started_at.elapsed().as_secs() * PATIENCE_FACTOR).max(MIN_PATIENCE_SECONDS);
        let again = this.observe(Side::Package, &case.inputs).await?.map_err(TestError::Package)?;
        let both = [&outcome.package.outputs, &again.outputs];
        if !changed_ports(this.package, both, EXACT).await?.is_empty() {
            this.noise = case.tolerance;
            this.unsteady_ports = changed_ports(this.package, both, this.noise).await?;
        }
        this.is_state_steady = outcome.package.state == again.state;
        this.timeout_seconds =
            Some(seconds.min(this.package.profile(Kind::Compute).limits.wall_seconds));
        Ok((this, outcome))
    }

    pub fn has_original(&self) -> bool {
        self.original.is_some()
    }

    /// Runs the case with another value at one port. `what` describes that value for a report.
    pub async fn vary(
        &mut self,
        port: &Name,
        value: Option<PortValue>,
        what: &str,
    ) -> Result<Option<Outcome>, TestError> {
        let mut inputs = self.case.inputs.clone();
        inputs.remove(port);
        inputs.extend(value.map(|it| (port.clone(), it)));
        self.run(&inputs, &format!("{what} at the input {port}")).await
    }

    /// Returns `None` for inputs that show nothing, because the original rejects them. Where the
    /// original takes them, the package must agree with it.
    async fn run(&mut self, inputs: &PortValues, what: &str) -> Result<Option<Outcome>, TestError> {
        if self.original.is_none() {
            let observed = self.observe(Side::Package, inputs).await?;
            return Ok(observed.ok().map(|package| Outcome { package, original: None }));
        }
        let Ok(original) = self.observe(Side::Original, inputs).await? else { return Ok(None) };
        let (when, tolerance) =
            (format!("for {what} of {}", self.case.operation), self.case.tolerance);
        let shown = format!("the inputs {}", describe(inputs));
        let package = self.observe(Side::Package, inputs).await?.map_err(|finding| {
            let detail = format!("{when}, {}, and the original did not", finding.detail);
            TestError::with_evidence(
                detail,
                format!("{shown}\n{}", finding.evidence.unwrap_or_default()),
            )
        })?;
        let mismatch =
            first_mismatch(self.package, &package.outputs, &original.outputs, tolerance).await?;
        let Some(mismatch) = mismatch else {
            return Ok(Some(Outcome { package, original: Some(original) }));
        };
        // A program may do something else each time with a value that it was not written for.
        let Ok(again) = self.observe(Side::Original, inputs).await? else { return Ok(None) };
        match first_mismatch(self.package, &again.outputs, &original.outputs, tolerance).await? {
            Some(_) => Ok(None),
            None => Err(mismatch.blame(&when, "the original's", &shown, &package.outputs)),
        }
    }

    /// Runs the operation in a new placement. The inner error says how the run failed.
    async fn observe(
        &mut self,
        side: Side,
        inputs: &PortValues,
    ) -> Result<Result<Observation, TestFinding>, Error> {
        let project = match (side, &mut self.original) {
            (Side::Original, Some(original)) => &mut **original,
            _ => &mut *self.package,
        };
        let placement = format!("varied-{}", fastrand::u64(..));
        let earlier = self.earlier.iter().map(|it| (&it.operation, &it.inputs, None));
        let mut observed = None;
        for (operation, inputs, timeout_seconds) in
            earlier.chain([(&self.case.operation, inputs, self.timeout_seconds)])
        {
            let run = async {
                let inputs = project.inputs(operation, inputs).await?;
                project
                    .run(
                        operation,
                        TestJob { timeout_seconds, ..TestJob::new(&placement, &inputs) },
                    )
                    .await
            };
            observed = Some(match run.await {
                Ok(ended) => Observation::of(&ended.conclusion),
                Err(TestError::Package(finding)) => return Ok(Err(finding)),
                Err(TestError::Worker(error @ Error::InvalidRequest { .. })) => {
                    let (detail, evidence) =
                        ("the inputs were refused".into(), Some(error.to_string()));
                    return Ok(Err(TestFinding { cause: None, detail, evidence }));
                }
                Err(TestError::Worker(error)) => return Err(error),
            });
        }
        Ok(Ok(observed.expect("the case itself has run")))
    }

    /// Whether two values of `port` lead to different results. If they do in the original, they must in
    /// the package, even where the difference is within the tolerance.
    pub async fn differ(
        &mut self,
        port: &Name,
        [first, second]: [&Outcome; 2],
    ) -> Result<bool, TestError> {
        let in_package = self.has_changed(&first.package, &second.package).await?;
        let Some((before, after)) = first.original.as_ref().zip(second.original.as_ref()) else {
            return Ok(in_package);
        };
        if !self.has_changed(before, after).await? {
            // A level of compression or a tag changes a file, but not its decoded content. That counts
            // only where the original confirms it, because a package could pad its files.
            let is_resized = |a: &Observation, b: &Observation| a.file_bytes != b.file_bytes;
            let has_same_bytes =
                first.package.outputs == before.outputs && second.package.outputs == after.outputs;
            return Ok(match has_same_bytes {
                true => before.outputs != after.outputs,
                false => is_resized(before, after) && is_resized(&first.package, &second.package),
            });
        }
        let operation = &self.case.operation;
        let detail = format!(
            "the input {port} of {operation} changes the original's results, and not the package's"
        );
        if in_package { Ok(true) } else { Err(TestError::package(detail)) }
    }

    async fn has_changed(
        &mut self,
        before: &Observation,
        after: &Observation,
    ) -> Result<bool, Error> {
        let changed =
            changed_ports(self.package, [&before.outputs, &after.outputs], self.noise).await?;
        let is_steady = |port| !self.unsteady_ports.contains(port);
        Ok(changed.iter().any(is_steady) || self.is_state_steady && before.state != after.state)
    }
}

#[derive(Clone, Copy)]
enum Side {
    Package,
    Original,
}
