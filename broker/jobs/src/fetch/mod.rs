//! Fetches a commit and its submodules. Each repository has a run of its own, and all share one budget.

mod access;
mod proxy;
mod request;
mod throttle;

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use serde_json::json;
use stillmade_domain::JobError;
use stillmade_engine::{
    Caching, JobOutputs, JobPlan, MountTree, NextStep, Provenance, Proxy, RunPlan, RunResult,
};
use stillmade_package::RESULT_FILE;
use stillmade_policy::{
    FETCH, Profile,
    config::Sources,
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

use self::{access::Access, proxy::Gateway};
use crate::{Scope, path, sources, tools};

const STAGE: &str = "acquire";
const LACKING: &str = "missing-submodule";
const MOST_IN_ALL: Traffic = Traffic { requests: 4096, bytes: MAX_BUNDLE_BYTES };
/// The pack and its index must fit the profile's scratch.
const MOST_PER_REPOSITORY: Traffic = Traffic { requests: 32, bytes: 448 << 20 };
const MAX_REVISION_BYTES: usize = 1024;
const MAX_ANSWER_BYTES: u64 = 1 << 20;

/// Verifying can take a few hundred MiB, so fetches take turns at it.
static VERIFYING: Mutex<()> = Mutex::new(());

/// What passes from each run's judge to the next.
struct Acquisition {
    request: Fetch,
    url: Url,
    access: Arc<Access>,
    private: Option<Private>,
    profile: Profile,
    runtime: Digest,
    allowance: Traffic,
    most: Traffic,
    used: Traffic,
    time_left: Duration,
    packs: Vec<(Delivery, NewBlob)>,
    /// Known to be lacking, and not asked for yet.
    waiting: Vec<Submodule>,
    asked: HashSet<String>,
}

pub fn allowance(config: &Sources) -> Traffic {
    Traffic { requests: config.daily_requests.into(), bytes: u64::from(config.daily_mib) << 20 }
}

pub(crate) fn plan(
    store: &Store,
    config: &Sources,
    scope: Scope,
    timeout: Option<u64>,
    mut request: Fetch,
) -> Result<JobPlan, Error> {
    let url: Url = request.url.parse().map_err(|reason| Error::invalid("fetch.url", reason))?;
    request.url = url.to_string();
    request.data.iter().try_for_each(data::validate).map_err(|it| it.within("fetch.data"))?;
    if request.commit.as_ref().is_some_and(|it| !(1..=MAX_REVISION_BYTES).contains(&it.len())) {
        return Err(Error::invalid(
            "fetch.commit",
            format!("it has 1 to {MAX_REVISION_BYTES} bytes"),
        ));
    }
    let within = |field, wanted: Option<u64>, most| match wanted.unwrap_or(most) {
        wanted if (1..=most).contains(&wanted) => Ok(wanted),
        _ => Err(Error::invalid(field, format!("it is from 1 to {most}"))),
    };
    let most = Traffic {
        requests: within("fetch.maxRequests", request.max_requests, MOST_IN_ALL.requests)?,
        bytes: within("fetch.maxBytes", request.max_bytes, MOST_IN_ALL.bytes)?,
    };
    let access = Access::new(config, &url, scope.project)?;
    access.check_host(url.host()).map_err(|reason| Error::SourceRefused {
        cause: "host-not-listed".into(),
        path: None,
        reason,
    })?;
    let private = access.is_private().then(|| Private { project: scope.project.cloned() });
    let profile = scope.tighten(FETCH)?;
    let seconds =
        profile.wall_seconds(timeout).map_err(|it| Error::invalid("timeoutSeconds", it))?;

    // Only a full ID names the same files for ever.
    let work = json!({"fetch": request, "private": private, "limits": profile.limits});
    let caching = request
        .commit
        .as_ref()
        .filter(|it| is_id(it))
        .map(|_| Caching::new(scope.project, &work, CacheUse::Reuse));
    let provenance = Provenance {
        fetch: Some(request.clone()),
        ..Provenance::new(Claim::Fetch, digest(&request), digest(&json!({})))
    };
    let order =
        Order::Commit { revision: request.commit.clone(), without_blobs: request.data.is_some() };
    let acquisition = Acquisition {
        request,
        url: url.clone(),
        access: access.into(),
        private,
        profile,
        runtime: scope.runtime(store, None)?,
        allowance: allowance(config),
        most,
        used: Traffic::default(),
        time_left: Duration::from_secs(seconds),
        packs: Vec::new(),
        waiting: Vec::new(),
        asked: HashSet::new(),
    };
    Ok(JobPlan {
        caching,
        ..JobPlan::new(acquisition.run(url, &order, None)?, provenance, Vec::new())
    })
}

impl Acquisition {
    fn run(self, url: Url, order: &Order, submodule: Option<Submodule>) -> Result<RunPlan, Error> {
        let Self { profile, runtime, allowance, used, time_left, .. } = self;
        let most = Traffic {
            requests: MOST_PER_REPOSITORY.requests.min(self.most.requests - self.used.requests),
            bytes: MOST_PER_REPOSITORY.bytes.min(self.most.bytes - self.used.bytes),
        };
        let gateway = Arc::new(Gateway::new(self.access.clone(), url, most, time_left));
        let (serving, address) = (gateway.clone(), PROXY.to_string());
        let steps = ["probe", "fetch"].map(|step| tools::driver_step(STAGE, &[step, &address]));
        let judge = move |store: &Store, evidence| self.judge(store, &gateway, submodule, evidence);
        Ok(RunPlan {
            trees: vec![(TreeMount::Inputs, MountTree::Loose(tools::driver_with(order)?))],
            outputs: vec![Wanted::file(path(PACK_FILE))],
            report: Some(Wanted {
                max_bytes: Some(MAX_ANSWER_BYTES),
                optional: Some(true),
                ..Wanted::file(path(RESULT_FILE))
            }),
            proxy: Some(Proxy {
                used,
                most,
                allowance,
                serve: Arc::new(move |job| serving.serve(job)),
            }),
            timeout_seconds: Some(time_left.as_secs().max(1)),
            ..RunPlan::new(profile, runtime, steps.into(), Box::new(judge))
        })
    }

    fn judge(
        mut self,
        store: &Store,
        gateway: &Gateway,
        submodule: Option<Submodule>,
        evidence: RunResult,
    ) -> Result<NextStep, JobError> {
        let RunResult { step, elapsed, failure, report, mut captured, stderr, .. } = evidence;
        let (used, fault) = {
            let mut state = gateway.state();
            (state.used, state.fault.take())
        };
        // The proxy gives up on its host at the same deadline, which is no fault of that host's.
        let fault = fault.filter(|_| failure.as_ref().is_none_or(|it| it.cause != "wall-limit"));
        let answer = report.and_then(|it| json::parse::<Result<Delivery, Obstacle>>(&it).ok());
        let failure = match (captured.pop(), answer, fault) {
            (Some((_, pack)), Some(Ok(delivery)), _) => {
                self.used = Traffic {
                    requests: self.used.requests + used.requests,
                    bytes: self.used.bytes + used.bytes,
                };
                self.time_left = self.time_left.saturating_sub(elapsed);
                self.packs.push((delivery, pack));
                return self.advance(store);
            }
            (_, _, Some(fault)) => fault,
            (_, Some(Err(obstacle)), None) => explain(
                obstacle,
                submodule.as_ref().map(|it| &it.commit).or(self.request.commit.as_ref()),
            ),
            _ if step == 0 => {
                let message = format!(
                    "the fetch's confinement is not confirmed: {}",
                    shorten(stderr.text.trim())
                );
                return Err(JobError {
                    outcome: Outcome::Faulted,
                    failure: Failure::new("policy-mismatch", message),
                });
            }
            _ => {
                failure.unwrap_or_else(|| Failure::new("fetch-failed", "the driver gave no answer"))
            }
        };
        Err(match submodule {
            Some(submodule) => lacks(&submodule, failure),
            None => failure,
        }
        .into())
    }

    /// Seals what has come, or plans the run that brings more.
    fn advance(mut self, store: &Store) -> Result<NextStep, JobError> {
        let (url, order, submodule) = loop {
            if let Some(submodule) = self.waiting.pop() {
                let url = self.locate(&submodule)?;
                let order = Order::Commit {
                    revision: Some(submodule.commit.clone()),
                    without_blobs: false,
                };
                break (url, order, Some(submodule));
            }
            let _turn = VERIFYING.lock().expect("a panic aborts");
            let containers: Vec<_> = self
                .packs
                .iter()
                .map(|(it, pack)| Container::Pack {
                    path: pack.path().into(),
                    is_sha256: it.is_sha256,
                })
                .collect();
            let Fetch { without_submodules, data, .. } = &self.request;
            let without_submodules = without_submodules.as_deref().unwrap_or_default();
            let choice = Choice { url: Some(&self.url), without_submodules, data: data.as_ref() };
            let Delivery { head, reference, .. } = &self.packs[0].0;
            // An ID that the caller gave is never the driver's to choose.
            let head = self
                .request
                .commit
                .as_ref()
                .filter(|it| reference.is_none() || is_id(it))
                .unwrap_or(head);
            if data.is_some() && containers.len() == 1 {
                let blobs = git::lacking_blobs(&containers, head, choice, sources::scratch(store))
                    .map_err(refused)?;
                if !blobs.is_empty() {
                    break (self.url.clone(), Order::Blobs(blobs), None);
                }
            }
            store.content.check_room(self.used.bytes)?;
            match sources::verify(store, &containers, Some(head), choice, self.private.clone())? {
                Ok(sealed) => {
                    let fetched = Fetched {
                        url: self.url.to_string(),
                        reference: reference.clone(),
                        sealed,
                        traffic: self.used,
                    };
                    let findings = Findings { fetched: Some(fetched), ..Findings::default() };
                    return Ok(JobOutputs { findings, ..JobOutputs::default() }.into());
                }
                Err(git::Error::Submodules(lacking)) => {
                    let lacking: Vec<_> = lacking.into_iter().map(|it| it.submodule).collect();
                    if let Some(again) = lacking.iter().find(|it| self.asked.contains(&it.commit)) {
                        return Err(lacks(
                            again,
                            Failure::new(LACKING, "its host sent a pack without that commit"),
                        )
                        .into());
                    }
                    // What cannot be asked for at all is found before any more is fetched.
                    for submodule in lacking {
                        self.locate(&submodule)?;
                        self.waiting.extend(
                            self.asked.insert(submodule.commit.clone()).then_some(submodule),
                        );
                    }
                }
                Err(error) => return Err(refused(error)),
            }
        };
        if self.time_left.is_zero() {
            return Err(
                Failure::new("wall-limit", "the fetch reached its limit of wall time").into()
            );
        }
        Ok(NextStep::Run(self.run(url, &order, submodule)?.into()))
    }

    fn locate(&self, submodule: &Submodule) -> Result<Url, Failure> {
        let locate = || -> Result<_, String> {
            let url: Url = submodule.url.as_ref().ok_or("it has no address")?.parse()?;
            self.access.check_host(url.host()).map(|()| url)
        };
        locate().map_err(|reason| lacks(submodule, Failure::new(LACKING, reason)))
    }
}

fn is_id(revision: &str) -> bool {
    [40, 64].contains(&revision.len()) && revision.chars().all(|c| c.is_ascii_hexdigit())
}

fn explain(obstacle: Obstacle, revision: Option<&String>) -> Failure {
    let revision = shorten(revision.map_or("HEAD", String::as_str));
    let (cause, message) = match obstacle {
        Obstacle::Unknown(refs) if refs.is_empty() => {
            ("unknown-revision", format!("the repository has no commit {revision:?}"))
        }
        Obstacle::Unknown(refs) => (
            "unknown-revision",
            format!(
                "the repository has no branch or tag {revision:?}; it has {}",
                shorten(refs.join(", "))
            ),
        ),
        Obstacle::Ambiguous(refs) => (
            "ambiguous-revision",
            format!("{revision:?} is ambiguous; name one of {}", shorten(refs.join(", "))),
        ),
        Obstacle::Corrupt(said) => {
            ("corrupt-object", format!("the repository is damaged: {}", shorten(said)))
        }
        Obstacle::Stalled => {
            let failure = Failure::new("transfer-cut", "the host sent nothing for two minutes");
            return Failure { retryable: true, ..failure };
        }
        // The proxy looks only at the start of an answer, so Git reports what comes later. By then
        // the request cannot be repeated with a token.
        Obstacle::Other(said) if throttle::is_mentioned_in(said.as_bytes()) => {
            return throttle::failure(false);
        }
        Obstacle::Other(said) => ("fetch-failed", format!("Git failed: {}", shorten(said))),
    };
    Failure::new(cause, message)
}

/// A limit or a passing fault keeps its own cause.
fn lacks(submodule: &Submodule, failure: Failure) -> Failure {
    let Submodule { path, .. } = submodule;
    let keeps_cause = failure.retryable || failure.cause.ends_with("-limit");
    Failure {
        cause: if keeps_cause { failure.cause } else { LACKING.into() },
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

#[test]
fn a_late_throttle_brings_no_advice_to_add_a_token() {
    let failure = explain(Obstacle::Other("remote: Rate limit exceeded".into()), None);
    assert_eq!(failure.cause, "host-throttled");
    assert_eq!(failure.message, "the host is limiting downloads; try again later");
}
