//! The ledger of turns. Each function is one step of a transaction, and none talks to the provider.

use std::collections::BTreeMap;

use jiff::Timestamp;
use stillmade_policy::config::{Authoring, Prices};
use stillmade_protocol::{
    CandidateId, GrantId, Label, TurnId,
    admin::{Spend, Total},
    journal,
    worker::{AuthoringGrant, CreateAuthoringGrant, Dollars, Error, Lack, Tokens, Turn, TurnState},
};
use stillmade_source::Url;
use stillmade_store::Records;
use tracing::info;

/// For one account and one source, over all time and every model.
pub const MAX_TURNS: u32 = 9;
const MAX_TOTALS_PER_SCOPE: usize = 1000;
/// A million dollars.
const MAX_MICROS: u64 = 1_000_000_000_000;

/// What names a source in the ledger. Either is enough to tie it to earlier turns.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub repository: Option<String>,
    pub git_tree: String,
}

impl Identity {
    pub fn new(url: Option<&str>, git_tree: String) -> Self {
        Self {
            repository: url.and_then(|it| it.parse::<Url>().ok()).map(|it| it.repository()),
            git_tree,
        }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.git_tree == other.git_tree
            || self.repository.is_some() && self.repository == other.repository
    }

    fn turns(&self, records: &Records) -> Result<Vec<Turn>, Error> {
        Ok(records.turns_for(self.repository.as_deref(), &self.git_tree)?)
    }
}

pub fn create_grant(
    records: &Records,
    request: CreateAuthoringGrant,
) -> Result<AuthoringGrant, Error> {
    let CreateAuthoringGrant { account, max_spend_micros, expires_at } = request;
    if expires_at <= Timestamp::now() {
        return Err(Error::invalid(
            "expiresAt",
            format!("it has passed; the time is {}", Timestamp::now()),
        ));
    }
    check_amount("maxSpendMicros", max_spend_micros)?;
    let account = account
        .as_str()
        .trim()
        .to_lowercase()
        .parse()
        .map_err(|it| Error::invalid("account", it))?;
    let grant = AuthoringGrant {
        grant: GrantId::random(),
        account,
        max_spend_micros,
        expires_at,
        revoked_at: None,
    };
    records.put_authoring_grant(&grant)?;
    Ok(grant)
}

pub fn revoke_grant(records: &Records, id: GrantId) -> Result<AuthoringGrant, Error> {
    let mut grant =
        records.authoring_grant(id)?.ok_or_else(|| Error::not_found("authoring grant", id))?;
    grant.revoked_at.get_or_insert_with(Timestamp::now);
    records.put_authoring_grant(&grant)?;
    Ok(grant)
}

/// The inner error is why it cannot be used.
pub fn standing_grant(
    records: &Records,
    id: Option<GrantId>,
) -> Result<Result<AuthoringGrant, Lack>, Error> {
    Ok(match id.map(|id| records.authoring_grant(id)).transpose()?.flatten() {
        None => Err(Lack::new(
            "grant-missing",
            "asking the model needs an authoring grant, with an account and a maximum spend",
        )),
        Some(AuthoringGrant { revoked_at: Some(time), .. }) => {
            Err(Lack::new("grant-revoked", format!("the authoring grant was revoked at {time}")))
        }
        Some(grant)
            if grant.expires_at <= Timestamp::now()
                || records.is_marked_expired(grant.grant)? =>
        {
            Err(Lack::new(
                "grant-expired",
                format!("the authoring grant expired at {}", grant.expires_at),
            ))
        }
        Some(grant) => Ok(grant),
    })
}

pub fn turns_left(records: &Records, account: &Label, source: &Identity) -> Result<u32, Error> {
    let used =
        source.turns(records)?.iter().filter(|it| it.account == *account && it.counts()).count();
    Ok(MAX_TURNS.saturating_sub(used as u32))
}

/// Records the worst case of one dispatch, if every limit has room for it.
pub fn reserve(
    records: &Records,
    settings: &Authoring,
    (candidate, grant, source): (CandidateId, Option<GrantId>, &Identity),
    model: &str,
    [max_input_tokens, max_output_tokens]: [u32; 2],
) -> Result<Result<Turn, Lack>, Error> {
    let grant = match standing_grant(records, grant)? {
        Ok(grant) => grant,
        Err(lack) => return Ok(Err(lack)),
    };
    if let Some(Turn { turn, .. }) = records.open_turns()?.first() {
        return Ok(Err(unsettled(*turn)));
    }
    if turns_left(records, &grant.account, source)? == 0 {
        let reason = format!(
            "the account has had its {MAX_TURNS} turns for this source; a plan of your own costs none"
        );
        return Ok(Err(Lack::new("turns-exhausted", reason)));
    }
    let (limits, worst) =
        (settings.limits(), worst_case(settings.prices(), max_input_tokens, max_output_tokens));
    let [of_all, of_account, of_grant] = records.charges(&grant.account, grant.grant)?;
    let of_source = source.turns(records)?.iter().map(|it| it.charged_micros).sum();
    for (cause, name, charged, limit) in [
        ("global-limit", "global_limit_usd", of_all, limits.global),
        ("account-limit", "account_limit_usd", of_account, limits.account),
        ("source-limit", "source_limit_usd", of_source, limits.source),
        ("grant-limit", "the grant's maximum", of_grant, grant.max_spend_micros),
    ] {
        if charged + worst > limit {
            let [worst, charged, limit] = [worst, charged, limit].map(Dollars);
            return Ok(Err(Lack::new(
                cause,
                format!(
                    "the next turn could cost {worst}, and {charged} of {limit} is used ({name})"
                ),
            )));
        }
    }
    let turn = Turn {
        turn: TurnId::random(),
        at: Timestamp::now(),
        candidate,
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
    records.put_turn(&turn)?;
    Ok(Ok(turn))
}

pub fn unsettled(turn: TurnId) -> Lack {
    Lack::new(
        "turn-unsettled",
        format!(
            "the cost of turn {turn} is unknown, so no call is made until root runs stillmadectl author settle {turn}"
        ),
    )
}

/// `state` is any but `Reserved` and `Settled`. Only the provider's figures make an expense.
pub fn conclude(turn: Turn, state: TurnState, tokens: Option<Tokens>, prices: Prices) -> Turn {
    let expense_micros =
        tokens.map(|it| cost(prices, it)).or((state == TurnState::Rejected).then_some(0));
    let charged_micros = match (state, expense_micros) {
        (TurnState::Truncated, Some(expense)) => expense.max(turn.reserved_micros),
        (_, expense) => expense.unwrap_or(turn.reserved_micros),
    };
    Turn { state, tokens, expense_micros, charged_micros, ..turn }
}

/// For when no dispatch can be under way. Returns the turns that it has changed.
pub fn doubt_reserved(records: &Records) -> Result<Vec<Turn>, Error> {
    let mut turns = records.open_turns()?;
    turns.retain(|it| it.state == TurnState::Reserved);
    for turn in &mut turns {
        (turn.state, turn.reason) =
            (TurnState::Unknown, Some("the broker stopped before it had recorded a reply".into()));
        records.put_turn(turn)?;
    }
    Ok(turns)
}

pub fn settle(records: &Records, id: TurnId, expense_micros: Option<u64>) -> Result<Turn, Error> {
    let turn = records.turn(id)?.ok_or_else(|| Error::not_found("turn", id))?;
    if turn.state != TurnState::Unknown {
        return Err(Error::invalid(
            "turn",
            format!("it is {}, and only an unknown one can be settled", turn.state),
        ));
    }
    let expense = check_amount("expenseMicros", expense_micros.unwrap_or(turn.reserved_micros))?;
    let turn = Turn {
        state: TurnState::Settled,
        expense_micros: Some(expense),
        charged_micros: expense,
        ..turn
    };
    records.put_turn(&turn)?;
    Ok(turn)
}

pub fn report(
    records: &Records,
    settings: &Authoring,
    before: Option<TurnId>,
) -> Result<Spend, Error> {
    let (limits, mut all) = (settings.limits(), Vec::new());
    if before.is_none() {
        records.each_turn(|turn| {
            all.push(turn);
            Ok(())
        })?;
    }
    // A source goes by the name that its first turn had.
    let mut sources = BTreeMap::<String, String>::new();
    for turn in &all {
        if !sources.contains_key(&turn.git_tree) {
            let name = turn.repository.clone().unwrap_or_else(|| format!("tree {}", turn.git_tree));
            let linked = records.turns_for(turn.repository.as_deref(), &turn.git_tree)?;
            sources.extend(linked.into_iter().map(|it| (it.git_tree, name.clone())));
        }
    }
    let mut totals = Vec::new();
    for (scope, limit_micros) in [
        ("global", Some(limits.global)),
        ("account", Some(limits.account)),
        ("source", Some(limits.source)),
        ("model", None),
    ] {
        let blank = |name: &str| Total {
            scope: scope.into(),
            name: name.into(),
            turns: 0,
            expense_micros: 0,
            charged_micros: 0,
            limit_micros,
        };
        let mut groups =
            BTreeMap::from_iter((scope == "global" && before.is_none()).then(|| ("", blank(""))));
        for turn in &all {
            let name = match scope {
                "account" => turn.account.as_str(),
                "source" => &sources[&turn.git_tree],
                "model" => &turn.model,
                _ => "",
            };
            let total = groups.entry(name).or_insert_with(|| blank(name));
            total.turns += u32::from(turn.counts());
            total.expense_micros += turn.expense_micros.unwrap_or(0);
            total.charged_micros += turn.charged_micros;
        }
        let mut groups = Vec::from_iter(groups.into_values());
        groups.sort_by_key(|it| std::cmp::Reverse(it.charged_micros));
        totals.extend(groups.into_iter().take(MAX_TOTALS_PER_SCOPE));
    }
    Ok(Spend { totals, turns: records.turns(before)? })
}

/// Its reason can quote the provider, and so stays out.
pub fn log(turn: &Turn) {
    let message_id = if turn.state == TurnState::Reserved {
        journal::TURN_RESERVED
    } else {
        journal::TURN_ENDED
    };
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

pub fn log_grant(grant: &AuthoringGrant) {
    let event = if grant.revoked_at.is_some() { "revoked" } else { "created" };
    info!(
        message_id = journal::AUTHORING_GRANT_CHANGED,
        stillmade_event = event,
        stillmade_grant = %grant.grant,
        stillmade_account = %grant.account,
        stillmade_limit_micros = grant.max_spend_micros,
        stillmade_expires_at = %grant.expires_at,
        "An authoring grant of {} was {event}",
        Dollars(grant.max_spend_micros),
    );
}

fn check_amount(field: &str, micros: u64) -> Result<u64, Error> {
    match micros {
        ..=MAX_MICROS => Ok(micros),
        _ => Err(Error::invalid(field, format!("it is at most {}", Dollars(MAX_MICROS)))),
    }
}

fn worst_case(prices: Prices, input: u32, output: u32) -> u64 {
    let dearest = prices.input.max(prices.cached_input).max(prices.cache_write);
    cost(Prices { input: dearest, ..prices }, Tokens { input, output, ..Tokens::default() })
}

/// Rounded up.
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
