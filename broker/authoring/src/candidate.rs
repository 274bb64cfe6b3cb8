//! All that is kept of one attempt at an adapter. It is enough to go on from after a restart.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stillmade_jobs::sources;
use stillmade_protocol::{
    CandidateId, Digest, RelativePath, RequestId, json,
    worker::{
        Author, Baseline, Candidate, CandidateDetails, CandidateState, Clue, Error, Lack, Note,
        Object, PAGE, Preflight, Provisions, Route,
    },
};
use stillmade_store::{CandidateKeys, Records, Store};

use crate::{
    conversation::{
        opening::{self, Opening},
        reading::{Reader, Reading},
    },
    plan::MAX_PLAN_BYTES,
    review::baseline,
    spend::{self, Identity},
};

const FORMAT_VERSION: u32 = 1;
const MAX_PROVIDED: usize = 64;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    format_version: u32,
    pub summary: Candidate,
    request_id: Option<RequestId>,
    pub request: Digest,
    pub subdir: Option<RelativePath>,
    pub identity: Identity,
    /// Without the plan, which has its own place.
    pub provisions: Provisions,
    browser_candidates: Vec<Clue>,
    /// Preflight's, for the model.
    pub clues: Value,
    /// What no plan could get past.
    pub obstacles: Vec<Lack>,
    /// Whether the model has found the browser route unusable.
    pub has_left_browser: bool,
    pub opening: Opening,
    pub reading: Reading,
    /// The last one, sound or not.
    pub plan: Option<Object>,
    pub is_persons_plan: bool,
    /// The plan cites what was read only to check it. It would pass a second check unseen.
    #[serde(default)]
    pub has_guessed: bool,
    /// The last sound one, whose promises a repair must keep.
    pub promised: Option<Object>,
    /// What is wrong with the plan or the last reply.
    pub faults: Vec<Lack>,
    /// The digest of the last plan's faults, and how many plans in a row have had them.
    streak: Option<(Digest, u32)>,
    /// What came of the last reply's requests.
    pub notices: Vec<String>,
    pub next: Next,
    history: Vec<Note>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Next {
    Ask,
    /// The last reply was cut, and this is its one revision.
    AskShorter,
    /// This reply is paid for, and has not been acted on.
    Read(String),
    Check,
    Try,
}

impl Record {
    /// Runs preflight. It reads the source, and nothing else.
    pub fn new(
        store: &Store,
        budget: usize,
        author: Author,
        request: Digest,
    ) -> Result<Self, Error> {
        let Author { request_id, source: id, project, subdir, provisions } = author;
        let source = store.read(|records| sources::load(records, id, project.as_ref()))?;
        if source.edits.is_some() || source.data.is_some() {
            return Err(Error::invalid(
                "source",
                "give the commit as it is; a plan has its own edits",
            ));
        }
        let preflight = sources::preflight(
            store,
            Preflight { source: id, project: project.clone(), subdir: subdir.clone() },
        )?;
        let (files, mut reading) = (sources::open(store, source.tree)?, Reading::default());
        let opening = opening::open(
            &mut Reader { files: &files, reading: &mut reading, budget },
            &preflight,
        )?;

        let missing = source.missing.iter().filter(|it| it.kind.makes_source_partial());
        let mut obstacles = Vec::from_iter(missing.take(MAX_PROVIDED).map(|it| {
            Lack::new(
                "source-incomplete",
                format!("the source lacks {it}, so any build of it is a probe"),
            )
        }));
        if !files
            .inventory
            .entries()
            .iter()
            .any(|it| ["CMakeLists.txt", "meson.build"].contains(&it.path.split().1))
        {
            obstacles.push(Lack::new("build-system", "the source has no CMakeLists.txt or meson.build, and this worker builds with nothing else"));
        }
        let brief = |clues: &[Clue]| {
            Value::from_iter(
                clues
                    .iter()
                    .map(|it| json!({"clue": it.name, "path": it.file.path, "line": it.line})),
            )
        };
        let (account, build, package, review, missing) = Default::default();
        let (has_left_browser, plan, is_persons_plan, promised, faults, notices, history) =
            Default::default();
        let mut record = Self {
            format_version: FORMAT_VERSION,
            summary: Candidate {
                candidate: CandidateId::random(),
                created_at: Timestamp::now(),
                source: id,
                commit: source.commit,
                url: source.url.clone(),
                state: CandidateState::Running,
                stage: String::new(),
                route: preflight.route,
                project,
                account,
                build,
                package,
                review,
                missing,
            },
            identity: Identity::new(source.url.as_deref(), source.git_tree),
            provisions: Provisions::default(),
            clues: json!({"browser": brief(&preflight.browser_candidates), "native": brief(&preflight.native_requirements)}),
            browser_candidates: preflight.browser_candidates,
            next: Next::Ask,
            streak: None,
            has_guessed: false,
            request_id,
            request,
            subdir,
            obstacles,
            has_left_browser,
            opening,
            reading,
            plan,
            is_persons_plan,
            promised,
            faults,
            notices,
            history,
        };
        record.note(
            "preflight",
            match record.browser_clues() {
                clues if clues.is_empty() => "found no browser route".into(),
                clues => format!("found a browser route, which is preferred: {clues}"),
            },
        );
        record.provide(store, provisions).map(|()| record)
    }

    /// Takes what a person gives, and decides what follows from it.
    pub fn provide(&mut self, store: &Store, given: Provisions) -> Result<(), Error> {
        let Provisions { grant, plan, baseline, native, runtime, large, dependencies, data } =
            given;
        if let Some(baseline) = &baseline {
            baseline::load_recordings(store, baseline)?;
        }
        if plan.as_ref().is_some_and(|it| json!(it).to_string().len() > MAX_PLAN_BYTES) {
            return Err(Error::invalid(
                "provisions.plan",
                format!("it has more than {MAX_PLAN_BYTES} bytes"),
            ));
        }
        let is_news = baseline.is_some()
            || runtime.is_some()
            || large.is_some()
            || dependencies.is_some()
            || data.is_some();
        let own = &mut self.provisions;
        for dependency in dependencies.into_iter().flatten() {
            let known = own.dependencies.get_or_insert_default();
            known.retain(|it| it.name != dependency.name);
            known.push(dependency);
        }
        own.data.get_or_insert_default().extend(data.into_iter().flatten());
        if own.dependencies.iter().flatten().count().max(own.data.iter().flatten().count())
            > MAX_PROVIDED
        {
            return Err(Error::invalid(
                "provisions",
                format!("a candidate has at most {MAX_PROVIDED} dependencies, and as much data"),
            ));
        }
        (own.grant, own.baseline, own.native) =
            (grant, baseline.or(own.baseline.take()), native.or(own.native));
        (own.runtime, own.large) = (runtime.or(own.runtime.take()), large.or(own.large));
        store.read(|records| -> Result<(), Error> {
            for id in self.provided_sources() {
                sources::load(records, id, self.summary.project.as_ref())?;
            }
            if grant.is_some() {
                self.summary.account =
                    Some(spend::standing_grant(records, grant)?.map_err(refusal)?.account);
            }
            Ok(())
        })?;

        if plan.is_some() {
            (self.plan, self.is_persons_plan, self.next) = (plan, true, Next::Check);
        } else if self.plan.is_some()
            && (is_news || grant.is_none())
            && !self.has_guessed
            && !matches!(self.next, Next::Read(_))
        {
            self.next = Next::Check;
        }
        (self.summary.state, self.summary.missing) = (CandidateState::Running, Vec::new());
        self.streak = None;
        Ok(())
    }

    /// Has the plan repaired next.
    pub fn send_back(&mut self, faults: Vec<Lack>) {
        let these = stillmade_receipt::digest(&faults);
        let before = self.streak.filter(|(those, _)| *those == these).map_or(0, |(_, count)| count);
        (self.streak, self.faults, self.next) = (Some((these, before + 1)), faults, Next::Ask);
    }

    /// An account's turns for a source never come back, so they are not all spent on one fault.
    pub fn is_stuck(&self) -> bool {
        self.streak.is_some_and(|(_, count)| count >= 3)
    }

    pub fn is_browser_turn(&self) -> bool {
        self.summary.route == Route::TryBrowser
            && self.provisions.native != Some(true)
            && !self.has_left_browser
            && self.plan.is_none()
    }

    pub fn browser_clues(&self) -> String {
        Vec::from_iter(
            self.browser_candidates
                .iter()
                .map(|it| format!("{} at line {} of {:?}", it.name, it.line, it.file.path)),
        )
        .join(", ")
    }

    pub fn note(&mut self, stage: &str, text: impl std::fmt::Display) {
        let number = self.history.last().map_or(1, |it| it.number + 1);
        self.summary.stage = stage.into();
        self.history.push(Note {
            number,
            at: Timestamp::now(),
            stage: stage.into(),
            text: json::shorten(text),
        });
        self.history.drain(..self.history.len().saturating_sub(PAGE));
    }

    pub fn leave_as_draft(&mut self, missing: Vec<Lack>) {
        (self.summary.state, self.summary.missing) = (CandidateState::Draft, missing);
    }

    pub fn load(records: &Records, id: CandidateId) -> Result<Self, Error> {
        records.candidate(id)?.ok_or_else(|| Error::not_found("candidate", id))
    }

    pub fn put(&self, records: &Records) -> Result<(), Error> {
        let Candidate { candidate: id, source, package, state, ref project, .. } = self.summary;
        let keys = CandidateKeys {
            id,
            request_id: self.request_id.as_ref(),
            project: project.as_ref(),
            has_ended: state.has_ended(),
        };
        project
            .iter()
            .try_for_each(|it| stillmade_engine::ledger::expect_project(records, it).map(drop))?;
        records.put_candidate(keys, self)?;
        records.release(id)?;
        let baseline = self.provisions.baseline.iter().flat_map(Baseline::blobs);
        Ok(records.hold(
            id,
            None,
            baseline.chain(self.provided_sources()).chain([source]).chain(package),
        )?)
    }

    pub fn details(self, records: &Records) -> Result<CandidateDetails, Error> {
        let mut turns = records.turns_of(self.summary.candidate)?;
        let charged_micros = turns.iter().map(|it| it.charged_micros).sum();
        turns.drain(..turns.len().saturating_sub(PAGE));
        let turns_left = self
            .summary
            .account
            .as_ref()
            .map(|it| spend::turns_left(records, it, &self.identity))
            .transpose()?;
        let Self { summary: candidate, browser_candidates, plan, history, .. } = self;
        Ok(CandidateDetails {
            candidate,
            browser_candidates,
            plan,
            history,
            turns,
            turns_left,
            charged_micros,
        })
    }

    fn provided_sources(&self) -> Vec<Digest> {
        let dependencies = self.provisions.dependencies.iter().flatten().filter_map(|it| it.source);
        dependencies.chain(self.provisions.data.iter().flatten().map(|(_, id)| *id)).collect()
    }
}

pub fn refusal(Lack { cause, detail }: Lack) -> Error {
    Error::authoring(&cause, detail)
}
