//! One turn with the model: reserves the most that it can cost, and sends the request once.

use stillmade_jobs::sources;
use stillmade_policy::config::Config;
use stillmade_protocol::{
    json,
    worker::{Dollars, Error, Lack, Turn, TurnState},
};
use stillmade_store::Store;

use crate::{
    active::ActiveCandidate,
    cause::{AuthoringCause::*, Stage, TurnError, unsettled},
    client::Client,
    conversation::question::question,
    provider::{Answer, Call, Completion, Metered, Provider},
    record::CandidateRecord,
    setup,
    spend::{self, MAX_TURNS},
    step::TurnOutcome,
};

/// Returns the ended turn, its outcome, and a line for the history. The caller must store the turn.
pub async fn take(
    client: &Client,
    active: &ActiveCandidate,
) -> Result<(Turn, TurnOutcome, String), TurnError> {
    let (record, config) = (active.get(), client.config.clone());
    let (turn, number, provider, call) =
        client.engine.with(move |store| reserve(store, &config, &record)).await?;
    spend::log_turn(&turn);
    let (model, reserved) = (&turn.model, Dollars(turn.reserved_micros));
    let text = format!("turn {number} of {MAX_TURNS}: asking {model}, with {reserved} reserved");
    active.note(Stage::Conversation, text);

    // Sending blocks, so it needs one of the store's threads.
    let (turn, outcome) =
        client.store(move |_| interpret(turn, provider.send(call), &provider)).await;
    let turn = spend::charge(turn, client.config.authoring.prices());
    let mut note = format!("turn {number} is {}", turn.state);
    if let Some(expense) = turn.expense_micros {
        note += &format!(", and cost {}", Dollars(expense));
    }
    if turn.charged_micros > turn.expense_micros.unwrap_or(0) {
        note += &format!("; its reservation of {} stands", Dollars(turn.charged_micros));
    }
    Ok((turn, outcome, note))
}

/// Returns the reserved turn, its number from 1, and the request to send.
fn reserve(
    store: &Store,
    config: &Config,
    record: &CandidateRecord,
) -> Result<(Turn, u32, Provider, Call), TurnError> {
    let CandidateRecord { summary, provisions, identity, .. } = record;
    let grant = store.read(|records| spend::valid_grant(records, provisions.grant))?;
    let provider = Provider::new(&config.authoring)?;
    let (tree, left) = store.read(|records| -> Result<_, Error> {
        let source = sources::load(records, summary.source, summary.project.as_ref())?;
        Ok((source.tree, spend::turns_left(records, &grant.account, identity)?))
    })?;
    let (offers, files) = (setup::offers(store, config, provisions)?, sources::open(store, tree)?);
    let call = provider.prepare(&question(config, record, &files, &offers, left)?);
    let most_tokens = [call.max_input_tokens(), call.max_output_tokens];
    let turn = store.write(|records| {
        spend::reserve(records, &config.authoring, record, provider.model(), most_tokens)
    })?;
    Ok((turn, MAX_TURNS + 1 - left, provider, call))
}

/// Fills in the turn's state and token counts from the provider's answer.
fn interpret(turn: Turn, answer: Answer, provider: &Provider) -> (Turn, TurnOutcome) {
    let Metered { tokens, model, completion } = match answer {
        Answer::Metered(metered) => metered,
        Answer::Rejected(lack) => {
            return (Turn { state: TurnState::Rejected, ..turn }, TurnOutcome::Unanswered(lack));
        }
        Answer::Unknown(reason) => {
            let Lack { detail, .. } = unsettled(turn.turn);
            let lack = TurnUnsettled.lack(format!("{reason}; {detail}"));
            return (Turn { state: TurnState::Unknown, ..turn }, TurnOutcome::Unanswered(lack));
        }
    };
    let (answered_by, max_output_tokens) = (model.map(json::shorten), turn.max_output_tokens);
    let (state, mut outcome) = match completion {
        Completion::Text(text) => (TurnState::Answered, TurnOutcome::Reply(text)),
        Completion::Truncated => {
            (TurnState::Truncated, TurnOutcome::Truncated { max_output_tokens })
        }
        Completion::Refused(reason) => {
            let detail = format!("the model gave no answer: {}", json::shorten(reason));
            (TurnState::Refused, TurnOutcome::Unusable(ModelRefused.lack(detail)))
        }
    };
    if !answered_by.as_ref().is_some_and(|it| provider.is_asked_model(it)) {
        let (asked, other) = (&turn.model, answered_by.as_deref().unwrap_or_default());
        outcome = TurnOutcome::Unusable(ModelSubstituted.lack(format!(
            "{asked} was asked, and {other:?} answered, so its reply is not used; see model under [authoring]"
        )));
    }
    (Turn { state, tokens: Some(tokens), answered_by, ..turn }, outcome)
}
