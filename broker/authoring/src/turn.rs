//! One turn with the model: reserves the most that it can cost, and sends the request once.

use stillmade_policy::config::Config;
use stillmade_protocol::{
    json, threads,
    worker::{DRAINING, Dollars, Error, Turn, TurnState},
};
use stillmade_store::Store;

use crate::{
    active::ActiveCandidate,
    cause::{AuthoringCause::*, Stage, unsettled},
    client::JobClient,
    conversation::prompt::prompt,
    provider::{Completion, MeteredReply, Prompt, Provider, ProviderAnswer, is_same_model},
    record::CandidateRecord,
    setup,
    spend::{self, MAX_TURNS},
    step::TurnOutcome,
};

/// An ended turn, its outcome, and a line for the candidate's history.
type TakenTurn = (Turn, TurnOutcome, String);

/// The caller must store the turn.
pub async fn take(client: &JobClient, active: &ActiveCandidate) -> Result<TakenTurn, Error> {
    if client.engine.is_draining() {
        return Err(WorkerBusy.refuse(DRAINING));
    }
    let (record, config) = (active.get(), client.config.clone());
    let (turn, number, provider, prompt) =
        client.engine.with(move |store| reserve(store, &config, &record)).await?;
    spend::log_turn(&turn);
    let (model, reserved) = (&turn.model, Dollars(turn.reserved_micros));
    let text = format!("turn {number} of {MAX_TURNS}: asking {model}, with {reserved} reserved");
    active.note(Stage::Conversation, text);

    let (turn, outcome) = interpret(turn, threads::run(move || provider.ask(&prompt)).await);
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

/// Returns the reserved turn, its number from 1, and the provider with its prompt.
fn reserve(
    store: &Store,
    config: &Config,
    record: &CandidateRecord,
) -> Result<(Turn, u32, Provider, Prompt), Error> {
    let grant = store.read(|records| spend::valid_grant(records, record.provisions.grant))?;
    let provider = Provider::new(&config.authoring)?;
    let left =
        store.read(|records| spend::turns_left(records, &grant.account, &record.identity))?;
    let offers = setup::offers(store, config, &record.provisions)?;
    let prompt = prompt(config, record, &record.open_source(store)?, &offers, left)?;
    let most_tokens = [provider.max_input_tokens(&prompt), prompt.max_output_tokens];
    let turn = store.write(|records| {
        spend::reserve(records, &config.authoring, record, &provider.model, most_tokens)
    })?;
    Ok((turn, MAX_TURNS + 1 - left, provider, prompt))
}

/// Fills in the turn's state and token counts from the provider's answer.
fn interpret(turn: Turn, answer: ProviderAnswer) -> (Turn, TurnOutcome) {
    let MeteredReply { tokens, model, completion } = match answer {
        ProviderAnswer::Metered(metered) => metered,
        ProviderAnswer::Rejected(blocker) => {
            return (Turn { state: TurnState::Rejected, ..turn }, TurnOutcome::Unanswered(blocker));
        }
        ProviderAnswer::Unknown(reason) => {
            let blocker = TurnUnsettled.because(format!("{reason}; {}", unsettled(turn.turn)));
            return (Turn { state: TurnState::Unknown, ..turn }, TurnOutcome::Unanswered(blocker));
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
            (TurnState::Refused, TurnOutcome::Unusable(ModelRefused.because(detail)))
        }
    };
    if !answered_by.as_ref().is_some_and(|it| is_same_model(&turn.model, it)) {
        let (asked, other) = (&turn.model, answered_by.as_deref().unwrap_or_default());
        outcome = TurnOutcome::Unusable(ModelSubstituted.because(format!(
            "{asked} was asked, and {other:?} answered, so its reply is not used; see model under [authoring]"
        )));
    }
    (Turn { state, tokens: Some(tokens), answered_by, ..turn }, outcome)
}
