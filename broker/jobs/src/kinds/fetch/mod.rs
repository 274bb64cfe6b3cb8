//! Fetches a commit and its submodules. Each repository has a run of its own, and all share one budget.

mod access;
mod proxy;
mod request;
mod throttle;

use std::{collections::HashSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::json;
use stillmade_domain::{Cause, JobError};
use stillmade_engine::{
    CachePolicy, JobOutputs, JobPlan, MountTree, NextStep, Provenance, Proxy, RunPlan, RunResult,
};
use stillmade_package::ensure;
use stillmade_policy::{
    FETCH, Profile,
    config::{Config, Sources},
    layout::{PROXY, TreeMount},
};
use stillmade_protocol::{
    Digest,
    fetch::{Delivery, Obstacle, Order, PACK_FILE},
    json::{self, shorten},
    supervisor::Wanted,
    worker::{CacheUse, Error, Failure, Fetch, Fetched, Findings, Outcome, Submodule, Traffic},
};
use stillmade_receipt::{Claim, Private, digest};
use stillmade_source::{
    self as git, Choice, Container, Url, data, limits::MAX_BUNDLE_BYTES, submodules,
};
use stillmade_store::{NewBlob, Store};

pub(crate) use self::access::may_follow;
use self::{access::GitAccess, proxy::GitProxy};
use crate::{
    context::JobContext,
    files::{open_blob, path},
    job_kind::JobKind,
    sources::{self, Verification},
    tools,
};

const STAGE: &str = "acquire";
const MOST_IN_ALL: Traffic = Traffic { requests: 4096, bytes: MAX_BUNDLE_BYTES };
/// The pack and its index must fit in the profile's scratch space.
const MOST_PER_REPOSITORY: Traffic = Traffic { requests: 32, bytes: 448 << 20 };
const MAX_REVISION_BYTES: usize = 1024;
const MAX_ANSWER_BYTES: u64 = 1 << 20;

/// Verifying a commit can take a few hundred MiB of memory, so fetches take turns.
static VERIFYING: Mutex<()> = Mutex::new(());

/// One run of a fetch, which asks one repository for one pack.
struct FetchRun {
    progress: FetchProgress,
    proxy: Arc<GitProxy>,
    /// Absent when the run asks the top repository.
    submodule: Option<Submodule>,
}

/// What a fetch has received and spent so far. Each run passes this on to the next.
struct FetchProgress {
    request: Fetch,
    url: Url,
    access: Arc<GitAccess>,
    private: Option<Private>,
    profile: Profile,
    runtime: Digest,
    allowance: Traffic,
    most: Traffic,
    used: Traffic,
    time_left: Duration,
    packs: Vec<(Delivery, NewBlob)>,
    /// The submodules that are known to be needed, and have not been fetched yet.
    waiting: Vec<Submodule>,
    asked: HashSet<String>,
}

pub fn allowance(config: &Sources) -> Traffic {
    Traffic { requests: config.daily_requests.into(), bytes: u64::from(config.daily_mib) << 20 }
}

impl JobKind for Fetch {
    fn plan(self, store: &Store, config: &Config, context: JobContext) -> Result<JobPlan, Error> {
        let mut request = self;
        let (config, timeout) = (&config.sources, context.timeout_seconds);
        let url: Url = request.url.parse().map_err(|reason| Error::invalid("fetch.url", reason))?;
        request.url = url.to_string();
        request.data.iter().try_for_each(data::validate).map_err(|it| it.within("fetch.data"))?;
        let fits = request.commit.iter().all(|it| (1..=MAX_REVISION_BYTES).contains(&it.len()));
        ensure(fits, "fetch.commit", format!("it has 1 to {MAX_REVISION_BYTES} bytes"))?;
        let within = |field, wanted: Option<u64>, most| match wanted.unwrap_or(most) {
            wanted if (1..=most).contains(&wanted) => Ok(wanted),
            _ => Err(Error::invalid(field, format!("it is from 1 to {most}"))),
        };
        let most = Traffic {
            requests: within("fetch.maxRequests", request.max_requests, MOST_IN_ALL.requests)?,
            bytes: within("fetch.maxBytes", request.max_bytes, MOST_IN_ALL.bytes)?,
        };
        let mut access = GitAccess::new(config, &url, context.project)?;
        let is_pinned = request.commit.as_deref().is_some_and(is_full_commit_id);
        let bundle = request.bundle;
        if let Some(bundle) = bundle {
            let reason = "it needs a full commit ID, and cannot be sealed as data";
            ensure(is_pinned && request.data.is_none(), "fetch.bundle", reason)?;
            open_blob(store, bundle)?;
            // The URL is then whatever the bundle's folder claimed as its origin.
            access.forget_private_token();
        } else {
            access.check_host(url.host()).map_err(|reason| Error::SourceRefused {
                cause: Cause::HostNotListed.to_string(),
                path: None,
                reason,
            })?;
        }
        let private = access.is_private().then(|| Private { project: context.project.cloned() });
        let profile = context.tighten(FETCH)?;
        let seconds =
            profile.wall_seconds(timeout).map_err(|it| Error::invalid("timeoutSeconds", it))?;

        // A branch or a tag can move, so only the fetch of a full commit ID is cached.
        let cache_key = json!({"fetch": request, "private": private, "limits": profile.limits});
        let caching =
            is_pinned.then(|| CachePolicy::new(context.project, &cache_key, CacheUse::Reuse));
        let provenance = Provenance {
            fetch: Some(request.clone()),
            ..Provenance::new(Claim::Fetch, digest(&request), digest(&json!({})))
        };
        let (revision, without_blobs) = (request.commit.clone(), request.data.is_some());
        let wanted = Order::Commit { revision, without_blobs };
        let progress = FetchProgress {
            request,
            url: url.clone(),
            access: access.into(),
            private,
            profile,
            runtime: context.runtime(store, None)?,
            allowance: allowance(config),
            most,
            used: Traffic::default(),
            time_left: Duration::from_secs(seconds),
            packs: Vec::new(),
            waiting: Vec::new(),
            asked: HashSet::new(),
        };
        if let Some(bundle) = bundle {
            // The preparation reads the bundle, and then plans the real first run.
            let unprepared = |_: &Store, _| Err(JobError::fault("the bundle was not read"));
            let steps = vec![tools::driver_step(STAGE, &["probe", &PROXY.to_string()])];
            let run = RunPlan::new(profile, progress.runtime, steps, Box::new(unprepared));
            return Ok(JobPlan {
                caching,
                preparation: Some((STAGE, Box::new(|store, _, _, _| progress.advance(store)))),
                ..JobPlan::new(run, provenance, vec![bundle])
            });
        }
        let run = progress.run(url, &wanted, None)?;
        Ok(JobPlan { caching, ..JobPlan::new(run, provenance, Vec::new()) })
    }
}

impl FetchRun {
    fn check(self, store: &Store, result: RunResult) -> Result<NextStep, JobError> {
        let Self { mut progress, proxy, submodule } = self;
        let RunResult { step, elapsed, failure, report, mut captured, stderr, .. } = result;
        let (used, fault) = {
            let mut state = proxy.state();
            (state.used, state.fault.take())
        };
        // The proxy's timeout ends at the job's wall limit, so a fault at that moment is not the
        // Git host's.
        let fault =
            fault.filter(|_| failure.as_ref().is_none_or(|it| it.cause != Cause::WallLimit));
        let answer: Option<Result<Delivery, Obstacle>> =
            report.and_then(|it| json::parse(&it).ok());
        let failure = match (captured.pop(), answer, fault) {
            (Some((_, pack)), Some(Ok(delivery)), _) => {
                progress.used.requests += used.requests;
                progress.used.bytes += used.bytes;
                progress.time_left = progress.time_left.saturating_sub(elapsed);
                progress.packs.push((delivery, pack));
                return progress.advance(store);
            }
            (_, _, Some(fault)) => fault,
            (_, Some(Err(obstacle)), None) => {
                let commit = submodule.as_ref().map(|it| &it.commit);
                explain(obstacle, commit.or(progress.request.commit.as_ref()))
            }
            _ if step == 0 => {
                let reason = shorten(stderr.text.trim());
                let message = format!("the fetch's confinement is not confirmed: {reason}");
                let failure = Cause::PolicyMismatch.failure(message);
                return Err(JobError { outcome: Outcome::Faulted, failure });
            }
            _ => failure.unwrap_or_else(|| Cause::FetchFailed.failure("the driver gave no answer")),
        };
        match submodule {
            Some(submodule) => Err(submodule_failure(&submodule, failure).into()),
            None => Err(failure.into()),
        }
    }
}

impl FetchProgress {
    fn run(self, url: Url, wanted: &Order, submodule: Option<Submodule>) -> Result<RunPlan, Error> {
        let Self { profile, runtime, allowance, used, time_left, .. } = self;
        let most = Traffic {
            requests: MOST_PER_REPOSITORY.requests.min(self.most.requests - self.used.requests),
            bytes: MOST_PER_REPOSITORY.bytes.min(self.most.bytes - self.used.bytes),
        };
        let proxy = Arc::new(GitProxy::new(self.access.clone(), url, most, time_left));
        let (serving, address) = (proxy.clone(), PROXY.to_string());
        let steps = ["probe", "fetch"].map(|step| tools::driver_step(STAGE, &[step, &address]));
        let serve = Arc::new(move |job| serving.serve(job));
        let fetch = FetchRun { progress: self, proxy, submodule };
        let check = Box::new(|store: &Store, result| fetch.check(store, result));
        Ok(RunPlan {
            trees: vec![(TreeMount::Inputs, MountTree::Loose(tools::driver_with(wanted)?))],
            outputs: vec![Wanted::file(path(PACK_FILE))],
            report: Some(tools::optional_report(MAX_ANSWER_BYTES)),
            proxy: Some(Proxy { used, most, allowance, serve }),
            timeout_seconds: Some(time_left.as_secs().max(1)),
            ..RunPlan::new(profile, runtime, steps.into(), check)
        })
    }

    /// Seals the commit if every pack has arrived, and otherwise plans the run that fetches the
    /// next pack.
    fn advance(mut self, store: &Store) -> Result<NextStep, JobError> {
        let (url, wanted, submodule) = loop {
            if let Some(submodule) = self.waiting.pop() {
                let url = self.locate(&submodule)?;
                let revision = Some(submodule.commit.clone());
                break (url, Order::Commit { revision, without_blobs: false }, Some(submodule));
            }
            let _turn = VERIFYING.lock();
            let bundle = self.request.bundle.map(|it| store.content.open(it)).transpose()?;
            let mut containers = Vec::from_iter(bundle.map(Container::Bundle));
            for (Delivery { is_sha256, .. }, pack) in &self.packs {
                let file = store.content.open(pack.handle())?;
                containers.push(Container::Pack { file, is_sha256: *is_sha256 });
            }
            let Fetch { without_submodules, data, .. } = &self.request;
            let without_submodules = without_submodules.as_deref().unwrap_or_default();
            let choice = Choice { url: Some(&self.url), without_submodules, data: data.as_ref() };
            let top = self.packs.first().filter(|_| self.request.bundle.is_none()).map(|it| &it.0);
            let reference = top.and_then(|it| it.reference.clone());
            // The driver is not trusted to replace a commit ID that the caller gave.
            let is_id = |commit: &&String| reference.is_none() || is_full_commit_id(commit);
            let head = self.request.commit.as_ref().filter(is_id).or(top.map(|it| &it.head));
            let head = head.expect("a bundle comes with its commit");
            if data.is_some() && containers.len() == 1 {
                let blobs = git::lacking_blobs(&containers, head, choice, sources::scratch(store))
                    .map_err(refused)?;
                if !blobs.is_empty() {
                    break (self.url.clone(), Order::Blobs(blobs), None);
                }
            }
            store.content.check_room(self.used.bytes)?;
            match sources::verify(store, &containers, Some(head), choice, self.private.clone())? {
                Verification::Sealed(sealed) => {
                    store.content.mark_used(self.request.bundle);
                    let url = self.url.to_string();
                    let fetched = Fetched { url, reference, sealed, traffic: self.used };
                    let findings = Findings { fetched: Some(fetched), ..Findings::default() };
                    return Ok(JobOutputs { findings, ..JobOutputs::default() }.into());
                }
                Verification::Refused(git::Error::Submodules(lacking)) => {
                    let lacking: Vec<_> = lacking.into_iter().map(|it| it.submodule).collect();
                    if let Some(again) = lacking.iter().find(|it| self.asked.contains(&it.commit)) {
                        let reason = "its host sent a pack without that commit";
                        let failure = Cause::MissingSubmodule.failure(reason);
                        return Err(submodule_failure(again, failure).into());
                    }
                    // A submodule that cannot be reached fails the job now, before more is
                    // downloaded.
                    for submodule in lacking {
                        self.locate(&submodule)?;
                        if self.asked.insert(submodule.commit.clone()) {
                            self.waiting.push(submodule);
                        }
                    }
                }
                Verification::Refused(error) => return Err(refused(error)),
            }
        };
        if self.time_left.is_zero() {
            let message = "the fetch reached its limit of wall time";
            return Err(Cause::WallLimit.failure(message).into());
        }
        Ok(NextStep::Run(self.run(url, &wanted, submodule)?.into()))
    }

    fn locate(&self, submodule: &Submodule) -> Result<Url, Failure> {
        let locate = || -> Result<_, String> {
            let url: Url = submodule.url.as_ref().ok_or("it has no address")?.parse()?;
            self.access.check_host(url.host()).map(|()| url)
        };
        locate()
            .map_err(|reason| submodule_failure(submodule, Cause::MissingSubmodule.failure(reason)))
    }
}

fn is_full_commit_id(revision: &str) -> bool {
    [40, 64].contains(&revision.len()) && revision.chars().all(|c| c.is_ascii_hexdigit())
}

fn explain(obstacle: Obstacle, revision: Option<&String>) -> Failure {
    let revision = shorten(revision.map_or("HEAD", String::as_str));
    let (cause, message) = match obstacle {
        Obstacle::Unknown(refs) if refs.is_empty() => {
            (Cause::UnknownRevision, format!("the repository has no commit {revision:?}"))
        }
        Obstacle::Unknown(refs) => {
            let refs = shorten(refs.join(", "));
            let message =
                format!("the repository has no branch or tag {revision:?}; it has {refs}");
            (Cause::UnknownRevision, message)
        }
        Obstacle::Ambiguous(refs) => {
            let refs = shorten(refs.join(", "));
            (Cause::AmbiguousRevision, format!("{revision:?} is ambiguous; name one of {refs}"))
        }
        Obstacle::Corrupt(said) => {
            (Cause::CorruptObject, format!("the repository is damaged: {}", shorten(said)))
        }
        Obstacle::Stalled => {
            let failure = Cause::TransferCut.failure("the host sent nothing for two minutes");
            return Failure { retryable: true, ..failure };
        }
        // The proxy reads only the start of an answer, so Git reports a throttle that comes later.
        // By then the request cannot be repeated with a token.
        Obstacle::Other(said) if throttle::is_mentioned_in(said.as_bytes()) => {
            return throttle::failure(false);
        }
        Obstacle::Other(said) => (Cause::FetchFailed, format!("Git failed: {}", shorten(said))),
    };
    cause.failure(message)
}

/// Blames a failure on the submodule. A limit or a temporary fault keeps its own cause.
fn submodule_failure(submodule: &Submodule, failure: Failure) -> Failure {
    let Submodule { path, .. } = submodule;
    let keeps_cause = failure.retryable || failure.cause.ends_with("-limit");
    Failure {
        cause: if keeps_cause { failure.cause } else { Cause::MissingSubmodule.to_string() },
        message: format!(
            "cannot fetch the submodule {path:?}: {}; --without-submodule leaves it out",
            failure.message
        ),
        path: Some(path.clone()),
        missing: Some(vec![submodules::requirement(submodule)]),
        ..failure
    }
}

fn refused(error: git::Error) -> JobError {
    if error.is_worker_fault() {
        return Error::from(error).into();
    }
    let path = error.path().and_then(|it| it.parse().ok());
    let message = match &error {
        git::Error::CorruptBundle { damage, .. } => {
            format!("the host sent a damaged pack: {damage}; fetch it again")
        }
        other => other.to_string(),
    };
    Failure { path, ..Failure::new(error.cause(), message) }.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_throttle_brings_no_advice_to_add_a_token() {
        let failure = explain(Obstacle::Other("remote: Rate limit exceeded".into()), None);
        assert_eq!(failure.cause, "host-throttled");
        assert_eq!(failure.message, "the host is limiting downloads; try again later");
    }
}
