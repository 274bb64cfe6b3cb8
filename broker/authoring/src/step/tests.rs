use serde_json::{Value, json};

use super::*;
use crate::record::Topic;

/// A new candidate as it is stored. Stored candidates must keep opening, so these keys are fixed.
fn stored() -> Value {
    json!({
        "formatVersion": 1, "requestId": null, "request": digest(), "subdir": null,
        "summary": {
            "candidate": stillmade_protocol::CandidateId::random(), "createdAt": Timestamp::UNIX_EPOCH,
            "source": digest(), "commit": "c", "url": null, "project": null, "account": null,
            "state": "running", "stage": "preflight", "route": "tryBrowser",
            "build": null, "package": null, "review": null, "missing": [],
        },
        "identity": {"repository": null, "gitTree": "t"},
        "provisions": {
            "grant": stillmade_protocol::GrantId::random(), "plan": null, "baseline": null, "native": true,
            "runtime": null, "large": null, "dependencies": null, "data": {},
        },
        "browserCandidates": [], "clues": {}, "obstacles": [], "hasLeftBrowser": false,
        "opening": {"filesInSource": 0, "inventory": []},
        "reading": {"excerpts": {"a.c": [[1, 2]]}, "searches": [], "usedBytes": 9},
        "plan": null, "isPersonsPlan": false, "hasGuessed": false, "promised": null, "faults": [],
        "streak": null, "notices": [], "next": "ask", "history": [], "survey": {},
    })
}

fn digest() -> Digest {
    stillmade_receipt::digest(&0)
}

fn base() -> Name {
    "base".parse().unwrap()
}

struct Player(CandidateRecord);

impl Player {
    fn new() -> Self {
        Self(serde_json::from_value(stored()).unwrap())
    }

    fn send(&mut self, event: StepEvent) -> Action {
        step(&mut self.0, event, Timestamp::UNIX_EPOCH)
    }

    fn reply(&mut self) {
        let action = self.send(StepEvent::TurnEnded(TurnOutcome::Reply("text".into())));
        assert_eq!(action, Action::ReadReply("text".into()));
    }

    fn pass_check(&mut self) {
        let action = self.send(StepEvent::PlanChecked { faults: Vec::new(), has_guessed: false });
        assert_eq!(action, Action::FindRuntime);
    }

    fn propose_plan(&mut self) {
        self.reply();
        assert_eq!(self.send(StepEvent::PlanProposed(Object::new())), Action::CheckPlan);
        self.pass_check();
    }

    fn find_runtime(&mut self) {
        let action = self.send(StepEvent::RuntimeFound { name: base(), digest: digest() });
        assert_eq!(action, Action::Attempt(digest()));
    }

    fn fail_build(&mut self, log: &str) -> Action {
        self.find_runtime();
        let (detail, evidence) = ("it failed".into(), Some(log.into()));
        self.send(StepEvent::AttemptFailed { stage: Stage::Build, detail, evidence })
    }

    fn resume(&mut self, has_news: bool) -> Action {
        self.send(StepEvent::Supplied { plan: None, has_news })
    }

    fn restart(&mut self, unsettled_turns: Vec<TurnId>) -> Action {
        self.0 = serde_json::from_str(&json!(self.0).to_string()).unwrap();
        self.send(StepEvent::Restarted { unsettled_turns })
    }

    /// Returns the state, followed by the cause of each thing that the candidate lacks.
    fn status(&self) -> String {
        let causes = self.0.summary.missing.iter().map(|it| format!(" {}", it.cause));
        format!("{}{}", self.0.summary.state, String::from_iter(causes))
    }
}

#[test]
fn a_stored_record_is_written_back_unchanged() {
    let mut stored = stored();
    stored["next"] = json!({"read": "text"});
    stored["streak"] = json!([digest(), 2]);
    stored["plan"] = json!({"testInput": {"a": 0.1, "b": u64::MAX}});
    let record: CandidateRecord = serde_json::from_str(&stored.to_string()).unwrap();
    assert_eq!(json!(record), stored);
}

#[test]
fn a_record_from_before_surveys_opens_and_gets_one() {
    let mut stored = stored();
    stored.as_object_mut().unwrap().remove("survey");
    stored["opening"]["likelyHooks"] = json!([{"kind": "api"}]);
    let mut player = Player(serde_json::from_value(stored).unwrap());
    assert_eq!(next_action(&player.0), Action::Survey);
    assert_eq!(player.send(StepEvent::Surveyed(json!({}))), Action::AskModel);
}

#[test]
fn each_conversation_is_shown_only_its_own_faults() {
    let mut player = Player::new();
    player.propose_plan();
    player.fail_build("the adapter's code");
    player.propose_plan();
    assert_eq!(player.send(StepEvent::BaselineWanted { faults: Vec::new() }), Action::AskModel);
    assert!(player.0.topic() == Topic::Baseline && player.0.progress.faults.is_empty());
    player.reply();
    let baseline = serde_json::from_value(json!({"method": "m", "cases": []})).unwrap();
    let proposed = StepEvent::BaselineProposed { reply: json!({}), outcome: Ok(baseline) };
    assert_eq!(player.send(proposed), Action::FindRuntime);
    assert_eq!(player.fail_build("a mismatch"), Action::AskModel);
    assert!(player.0.topic() == Topic::Adapter);
}

#[test]
fn a_first_plan_goes_through_to_admission() {
    let mut player = Player::new();
    assert_eq!(next_action(&player.0), Action::AskModel);
    player.reply();
    let notices = vec!["read lines 1 to 2".to_owned()];
    assert_eq!(
        player.send(StepEvent::ReplyAnswered { notices: notices.clone() }),
        Action::AskModel
    );
    assert_eq!(player.0.progress.notices, notices);
    player.propose_plan();
    player.find_runtime();
    assert_eq!(
        (player.send(StepEvent::Admitted), player.status()),
        (Action::Finish, "admitted".into())
    );
    let stages = Vec::from_iter(player.0.progress.history.iter().map(|it| &it.stage));
    assert_eq!(stages, ["conversation", "plan", "setup"]);
}

#[test]
fn a_failed_build_goes_back_with_its_evidence_until_a_repair_passes() {
    let mut player = Player::new();
    player.propose_plan();
    assert_eq!(player.fail_build("no foo"), Action::AskModel);
    assert_eq!(player.0.progress.faults, [Blocker::new("build-failed", "it failed\nno foo")]);
    player.propose_plan();
    assert_eq!(player.0.progress.faults, []);
}

#[test]
fn only_three_equal_failures_in_a_row_are_no_progress() {
    let mut player = Player::new();
    for log in ["a", "a", "b", "b"] {
        player.propose_plan();
        assert_eq!(player.fail_build(log), Action::AskModel);
    }
    player.propose_plan();
    let Action::GiveUp(blockers) = player.fail_build("b") else { panic!("the candidate went on") };
    assert_eq!(player.send(StepEvent::GaveUp(blockers)), Action::Finish);
    assert_eq!(player.status(), "draft build-failed no-progress");
    assert_eq!(player.resume(false), Action::AskModel);
}

#[test]
fn a_draft_says_why_its_failed_plan_was_not_repaired() {
    for (cause, status) in [
        (TurnsExhausted, "draft build-failed turns-exhausted"),
        (GrantMissing, "draft build-failed"),
    ] {
        let mut player = Player::new();
        player.propose_plan();
        player.fail_build("a");
        assert_eq!(player.send(StepEvent::Blocked(vec![cause.because("")])), Action::Finish);
        assert_eq!(player.status(), status);
    }
}

#[test]
fn only_an_error_that_a_person_can_remedy_keeps_its_cause() {
    for (error, status) in [
        (GrantLimit.refuse("spent"), "draft build-failed grant-limit"),
        (Error::Busy { reason: "full".into() }, "draft build-failed worker-busy"),
        (Error::Fault { reason: "broken".into() }, "draft worker-fault"),
    ] {
        let mut player = Player::new();
        player.propose_plan();
        player.fail_build("a");
        assert_eq!(player.send(error.into()), Action::Finish);
        assert_eq!(player.status(), status);
    }
}

#[test]
fn a_truncated_reply_gets_one_revision_even_across_a_rejection() {
    let cut = || StepEvent::TurnEnded(TurnOutcome::Truncated { max_output_tokens: 16 });
    let mut player = Player::new();
    assert_eq!(player.send(cut()), Action::AskModel);
    player.send(StepEvent::TurnEnded(TurnOutcome::Unanswered(ProviderBusy.because(""))));
    assert_eq!(player.status(), "draft provider-busy");
    assert_eq!(player.resume(false), Action::AskModel);
    assert_eq!(player.0.progress.notices, [WRITE_LESS]);
    assert_eq!(player.send(cut()), Action::Finish);
    assert_eq!(player.status(), "draft reply-truncated");
}

#[test]
fn a_missing_runtime_is_awaited_across_a_restart() {
    let missing = || StepEvent::RuntimeUnavailable(MissingRuntime.because("it has no display"));
    let mut player = Player::new();
    player.propose_plan();
    assert_eq!(player.send(missing()), Action::AwaitRuntime);
    let notes = player.0.progress.history.len();
    assert_eq!(player.restart(Vec::new()), Action::FindRuntime);
    assert_eq!(player.send(missing()), Action::AwaitRuntime);
    assert_eq!(player.status(), "waiting missing-runtime");
    assert_eq!(player.0.progress.history.len(), notes);
    player.find_runtime();
    assert_eq!(player.status(), "running");
}

#[test]
fn an_approved_runtime_is_installed_only_once() {
    let absent =
        || StepEvent::RuntimeInstallable { name: base(), blocker: MissingRuntime.because("") };
    let mut player = Player::new();
    player.propose_plan();
    assert_eq!(player.send(absent()), Action::InstallRuntime(base()));
    assert_eq!(player.send(StepEvent::RuntimeInstalled), Action::FindRuntime);
    assert_eq!(player.send(absent()), Action::AwaitRuntime);
    assert_eq!(player.status(), "waiting missing-runtime");
}

#[test]
fn a_stopped_candidate_resumes_with_its_plan() {
    let mut player = Player::new();
    player.propose_plan();
    assert_eq!(player.send(StepEvent::Stopped), Action::Finish);
    assert_eq!(player.status(), "draft stopped");
    assert_eq!((player.resume(false), player.status()), (Action::FindRuntime, "running".into()));
}

#[test]
fn resuming_checks_a_refused_plan_again_only_if_that_could_help() {
    for (has_news, has_guessed, action) in [
        (false, false, Action::AskModel),
        (true, false, Action::CheckPlan),
        (true, true, Action::AskModel),
    ] {
        let mut player = Player::new();
        player.send(StepEvent::PlanProposed(Object::new()));
        player
            .send(StepEvent::PlanChecked { faults: vec![Fault::new("plan", "bad")], has_guessed });
        player.send(StepEvent::Stopped);
        assert_eq!(player.status(), "draft plan-invalid stopped");
        assert_eq!(player.resume(has_news), action);
        let own = StepEvent::Supplied { plan: Some(Object::new()), has_news };
        assert_eq!(player.send(own), Action::CheckPlan);
    }
}

#[test]
fn a_restart_leaves_a_draft_that_keeps_its_paid_reply() {
    let mut player = Player::new();
    player.propose_plan();
    player.fail_build("a");
    player.reply();
    assert_eq!(player.restart(vec![TurnId::random()]), Action::Finish);
    assert_eq!(player.status(), "draft interrupted turn-unsettled");
    assert_eq!(player.resume(true), Action::ReadReply("text".into()));
}

#[test]
fn the_browser_route_is_judged_even_if_this_worker_cannot_build_the_source() {
    let obstacles = vec![BuildSystem.because("")];
    for (is_usable, action, status) in [
        (true, Action::Finish, "draft browser-route"),
        (false, Action::GiveUp(obstacles.clone()), "running"),
    ] {
        let mut player = Player::new();
        (player.0.provisions.native, player.0.obstacles) = (None, obstacles.clone());
        player.reply();
        assert_eq!(
            player.send(StepEvent::BrowserJudged { is_usable, reason: String::new() }),
            action
        );
        assert_eq!(player.status(), status);
    }
}
