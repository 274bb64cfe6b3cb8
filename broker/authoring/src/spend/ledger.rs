//! The spending ledger, which has one row for each turn with the model.

use jiff::Timestamp;
use stillmade_policy::config::{Authoring, Prices};
use stillmade_protocol::{
    Label, TurnId, journal,
    worker::{Dollars, Error, Tokens, Turn, TurnState},
};
use stillmade_store::Records;
use tracing::info;

use super::grants::{MAX_MICROS, check_amount, valid_grant};
use crate::{
    cause::{AuthoringCause::*, unsettled},
    record::{CandidateRecord, SourceIdentity},
};

/// The most turns that one account ever gets for one source, whichever model it uses.
pub const MAX_TURNS: u32 = 9;

fn turns_for(records: &Records, source: &SourceIdentity) -> Result<Vec<Turn>, Error> {
    Ok(records.turns().of_source(source.repository.as_deref(), &source.git_tree)?)
}

pub fn turns_left(
    records: &Records,
    account: &Label,
    source: &SourceIdentity,
) -> Result<u32, Error> {
    let turns = turns_for(records, source)?;
    let used = turns.iter().filter(|it| it.account == *account && it.counts()).count();
    Ok(MAX_TURNS.saturating_sub(used as u32))
}

/// Reserves the most that one turn can cost, if every spending limit has room for that sum.
pub fn reserve(
    records: &Records,
    settings: &Authoring,
    record: &CandidateRecord,
    model: &str,
    [max_input_tokens, max_output_tokens]: [u32; 2],
) -> Result<Turn, Error> {
    let (grant, source) = (valid_grant(records, record.provisions.grant)?, &record.identity);
    if let Some(Turn { turn, .. }) = records.turns().unsettled()?.first() {
        return Err(TurnUnsettled.refuse(unsettled(*turn)));
    }
    if turns_left(records, &grant.account, source)? == 0 {
        let used = format!("the account has had its {MAX_TURNS} turns for this source");
        return Err(TurnsExhausted.refuse(format!("{used}; a plan of your own costs none")));
    }
    let worst = worst_case(settings.prices(), max_input_tokens, max_output_tokens);
    let limits = settings.limits();
    let [of_all, of_account, of_grant] = records.turns().charges(&grant.account, grant.grant)?;
    let of_source = turns_for(records, source)?.iter().map(|it| it.charged_micros).sum();
    for (cause, name, charged, limit) in [
        (GlobalLimit, "global_limit_usd", of_all, limits.global),
        (AccountLimit, "account_limit_usd", of_account, limits.account),
        (SourceLimit, "source_limit_usd", of_source, limits.source),
        (GrantLimit, "the grant's maximum", of_grant, grant.max_spend_micros),
    ] {
        if charged + worst > limit {
            let [worst, charged, limit] = [worst, charged, limit].map(Dollars);
            let used = format!("{charged} of {limit} is used ({name})");
            return Err(cause.refuse(format!("the next turn could cost {worst}, and {used}")));
        }
    }
    let turn = Turn {
        turn: TurnId::random(),
        at: Timestamp::now(),
        candidate: record.summary.candidate,
        grant: grant.grant,
        account: grant.account,
        repository: source.repository.clone(),
        git_tree: source.git_tree.clone(),
        model: model.into(),
        answered_by: None,
        max_output_tokens,
        state: TurnState::Reserved,
        reason: None,
        tokens: None,
        reserved_micros: worst,
        expense_micros: None,
        charged_micros: worst,
    };
    records.turns().put(&turn)?;
    Ok(turn)
}

/// Prices a turn that has ended. A turn whose cost is unknown is charged its whole reservation.
pub fn charge(turn: Turn, prices: Prices) -> Turn {
    let Turn { state, tokens, .. } = turn;
    let expense_micros =
        tokens.map(|it| cost(prices, it)).or((state == TurnState::Rejected).then_some(0));
    let charged_micros = match (state, expense_micros) {
        (TurnState::Truncated, Some(expense)) => expense.max(turn.reserved_micros),
        (_, expense) => expense.unwrap_or(turn.reserved_micros),
    };
    Turn { expense_micros, charged_micros, ..turn }
}

/// Marks every reserved turn as unknown, and returns those turns. The caller must know that no turn is
/// under way.
pub fn mark_reserved_unknown(records: &Records) -> Result<Vec<Turn>, Error> {
    let mut turns = records.turns().unsettled()?;
    turns.retain(|it| it.state == TurnState::Reserved);
    for turn in &mut turns {
        turn.state = TurnState::Unknown;
        turn.reason = Some("the broker stopped before it had recorded a reply".into());
        records.turns().put(turn)?;
    }
    Ok(turns)
}

pub fn settle(records: &Records, id: TurnId, expense_micros: Option<u64>) -> Result<Turn, Error> {
    let turn = records.turns().get(id)?.ok_or_else(|| Error::not_found("turn", id))?;
    if turn.state != TurnState::Unknown {
        let reason = format!("it is {}, and only an unknown one can be settled", turn.state);
        return Err(Error::invalid("turn", reason));
    }
    let expense = check_amount("expenseMicros", expense_micros.unwrap_or(turn.reserved_micros))?;
    let (state, expense_micros) = (TurnState::Settled, Some(expense));
    let turn = Turn { state, expense_micros, charged_micros: expense, ..turn };
    records.turns().put(&turn)?;
    Ok(turn)
}

/// Leaves out the turn's reason, because the reason can quote the provider.
pub fn log_turn(turn: &Turn) {
    let is_reserved = turn.state == TurnState::Reserved;
    let message_id = if is_reserved { journal::TURN_RESERVED } else { journal::TURN_ENDED };
    info!(
        message_id,
        stillmade_turn = %turn.turn,
        stillmade_candidate = %turn.candidate,
        stillmade_account = %turn.account,
        stillmade_grant = %turn.grant,
        stillmade_model = turn.model,
        stillmade_outcome = %turn.state,
        stillmade_charged_micros = turn.charged_micros,
        stillmade_expense_micros = turn.expense_micros,
        "Turn {} is {}, and counts for {}",
        turn.turn,
        turn.state,
        Dollars(turn.charged_micros),
    );
}

fn worst_case(prices: Prices, input: u32, output: u32) -> u64 {
    let dearest = prices.input.max(prices.cached_input).max(prices.cache_write);
    cost(Prices { input: dearest, ..prices }, Tokens { input, output, ..Tokens::default() })
}

/// Returns the cost in micro-dollars, rounded up.
fn cost(prices: Prices, Tokens { input, cached, cache_write, output, .. }: Tokens) -> u64 {
    let parts = [
        (input - cached - cache_write, prices.input),
        (cached, prices.cached_input),
        (cache_write, prices.cache_write),
        (output, prices.output),
    ];
    let total: u128 =
        parts.iter().map(|(tokens, price)| u128::from(*tokens) * u128::from(*price)).sum();
    total.div_ceil(1_000_000).min(MAX_MICROS.into()) as u64
}

#[test]
fn no_mix_of_tokens_costs_more_than_the_worst_case() {
    let prices =
        Prices { input: 250_000, cached_input: 25_000, cache_write: 312_500, output: 2_000_000 };
    assert_eq!(
        cost(prices, Tokens { input: 1001, cached: 1000, output: 3, ..Tokens::default() }),
        32
    );
    for (cached, cache_write) in [(0, 0), (999, 0), (0, 999), (500, 499)] {
        assert!(
            cost(prices, Tokens { input: 999, cached, cache_write, output: 7, reasoning: 7 })
                <= worst_case(prices, 999, 7)
        );
    }
}
