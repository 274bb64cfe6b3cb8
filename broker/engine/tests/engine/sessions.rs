//! A session's saves, recovery points and exports, which all go through the engine.

use std::{sync::Arc, time::Duration};

use stillmade_domain::{Cause, Editor, JobError};
use stillmade_engine::{
    CaptureError, Engine, RunPlan, SessionDriver, SessionRun, Submitted,
    transactions::audit::check_store,
};
use stillmade_policy::INTERACTIVE;
use stillmade_protocol::{
    Digest, ExecutionId,
    supervisor::Period,
    worker::{Conclusion, Failure, Identities, Origin, Outcome},
};
use stillmade_store::Store;

use crate::{fake_supervisor::FakeSupervisor, fixtures::*, jobs::conclusion};

const PERIOD: Period = Period { start: 0, end: i32::MAX as i64 };

#[derive(Clone, Copy)]
enum Action {
    Write(&'static str),
    RecoveryPoint,
    Save,
    Export,
    ExportThatTheAdapterRefuses,
    GiveLeaseTo(Option<(&'static str, u64)>),
    /// Saves and exports in the name of actor "a" at epoch 1, and expects both to have this outcome.
    SaveAndExportAsA(Outcome),
    Crash,
    Cancel,
}
use Action::*;

struct Script {
    actions: Vec<Action>,
    engine: Arc<Engine>,
    supervisor: Arc<FakeSupervisor>,
    session: ExecutionId,
}

fn session_plan() -> RunPlan {
    let check = Arc::new(|store: &Store, captured| Ok(as_state(store, captured)));
    let checkpoint = Some((vec![document()], check as _));
    RunPlan { checkpoint, outputs: Vec::new(), ..run_plan(INTERACTIVE, "wait", true) }
}

impl Script {
    async fn export(
        &self,
        run: &mut SessionRun<'_, '_>,
        answer: Result<Period, Failure>,
        editor: Option<Editor>,
    ) -> Outcome {
        let plan = job_plan(session_plan(), 0, history(&self.engine.store, "place").pop());
        let Ok(Submitted::New(export)) = run.submit_export(submission(""), plan, editor).await
        else {
            panic!("the export was refused");
        };
        let job = export.execution();
        let exported = run.export(export, "exports".into(), async { answer }).await;
        assert!(!matches!(exported, Err(CaptureError::RunEnded(_))));
        conclusion(&self.engine, job).await.outcome
    }
}

impl SessionDriver for Script {
    async fn drive(&mut self, mut run: SessionRun<'_, '_>) -> Result<(), JobError> {
        run.release().await?;
        for action in self.actions.clone() {
            match action {
                Write(text) => self.supervisor.state.send_modify(|it| it.text = text.into()),
                RecoveryPoint => {
                    let snapshot = run.snapshot(PERIOD).await.unwrap();
                    run.keep_recovery_point(snapshot, None).await?;
                }
                Save => drop(run.checkpoint(PERIOD, None).await.unwrap()),
                Export => {
                    assert_eq!(self.export(&mut run, Ok(PERIOD), None).await, Outcome::Succeeded)
                }
                ExportThatTheAdapterRefuses => {
                    let refusal = Err(Cause::AdapterFailed.failure("the fixture says so"));
                    assert_eq!(self.export(&mut run, refusal, None).await, Outcome::Failed);
                }
                GiveLeaseTo(holder) => {
                    let holder = holder.map(|(actor, epoch)| Editor { actor: label(actor), epoch });
                    self.engine.store.write(|it| it.leases().set_holder(self.session, holder))?;
                }
                SaveAndExportAsA(outcome) => {
                    let editor = Some(Editor { actor: label("a"), epoch: 1 });
                    let is_saved = match run.checkpoint(PERIOD, editor.clone()).await {
                        Err(CaptureError::Failed(it)) if it.cause == Cause::NotEditor => false,
                        saved => saved.map(|_| true).unwrap(),
                    };
                    assert_eq!(is_saved, outcome == Outcome::Succeeded);
                    assert_eq!(self.export(&mut run, Ok(PERIOD), editor).await, outcome);
                }
                Crash | Cancel => {
                    match action {
                        Crash => self.supervisor.state.send_modify(|it| it.exit_status = Some(1)),
                        _ => self.engine.cancel(self.session),
                    }
                    return run.during(std::future::pending()).await;
                }
            }
            assert!(!self.supervisor.state.borrow().is_frozen);
        }
        Ok(())
    }

    fn ended(self, _: Option<Failure>) {}
}

/// Returns how the session ended, and the origin and text of each revision that it left.
async fn play(store: &Arc<Store>, actions: &[Action]) -> (Conclusion, Vec<(Origin, String)>) {
    let (supervisor, plan) = (FakeSupervisor::start(), job_plan(session_plan(), 0, None));
    let engine = supervisor.engine(store).await;
    let submission = in_placement(submission("session"), "place", grant(store, &plan));
    let script =
        |session| Script { actions: actions.into(), engine: engine.clone(), supervisor, session };
    let session = engine.submit_session(submission, Identities::default(), plan, script).await;
    let end = conclusion(&engine, session.unwrap());
    let end = tokio::time::timeout(Duration::from_secs(60), end).await.unwrap();
    assert_eq!(check_store(store).unwrap().problems, [""; 0]);
    (end, history(store, "place").iter().map(|it| (it.origin, text_of(store, it))).collect())
}

#[tokio::test]
async fn the_newest_recovery_point_becomes_a_revision_after_a_crash() {
    let (_folder, store) = new_store();
    let actions = [Write("one"), RecoveryPoint, Write("two"), RecoveryPoint, Write("lost"), Crash];
    let (end, revisions) = play(&store, &actions).await;
    assert_eq!(revisions, [(Origin::Recovery, "two".into())]);
    assert_eq!(end.failure.unwrap().recovered.unwrap().number, 1);
    assert!(!store.content.contains(Digest::of("one")));
}

#[tokio::test]
async fn a_save_replaces_the_recovery_point() {
    let (_folder, store) = new_store();
    let (end, revisions) =
        play(&store, &[Write("one"), RecoveryPoint, Write("two"), Save, Crash]).await;
    assert_eq!(
        (end.failure.unwrap().recovered, revisions),
        (None, vec![(Origin::Execution, "two".into())])
    );
}

#[tokio::test]
async fn a_cancellation_discards_the_recovery_point() {
    let (_folder, store) = new_store();
    let (end, revisions) = play(&store, &[Write("unwanted"), RecoveryPoint, Cancel]).await;
    assert_eq!((end.outcome, revisions), (Outcome::Cancelled, Vec::new()));
    assert!(!store.content.contains(Digest::of("unwanted")));
}

#[tokio::test]
async fn an_export_saves_the_state_and_a_failed_export_leaves_the_session_running() {
    let (_folder, store) = new_store();
    let actions = [Write("one"), Export, ExportThatTheAdapterRefuses, Write("two"), Save];
    let (end, revisions) = play(&store, &actions).await;
    assert_eq!(end.outcome, Outcome::Succeeded);
    assert_eq!(Vec::from_iter(revisions.iter().map(|(_, text)| text)), ["one", "two"]);
}

#[tokio::test]
async fn nothing_is_accepted_in_the_name_of_an_editor_who_has_lost_the_lease() {
    let (_folder, store) = new_store();
    let mut actions = vec![
        GiveLeaseTo(Some(("a", 1))),
        Write("kept"),
        SaveAndExportAsA(Outcome::Succeeded),
        Write("refused"),
    ];
    for holder in [None, Some(("b", 2)), Some(("a", 3))] {
        actions.extend([GiveLeaseTo(holder), SaveAndExportAsA(Outcome::Failed)]);
    }
    let (end, revisions) = play(&store, &actions).await;
    assert_eq!(end.outcome, Outcome::Succeeded);
    assert_eq!(Vec::from_iter(revisions.iter().map(|(_, text)| text)), ["kept", "kept"]);
}
