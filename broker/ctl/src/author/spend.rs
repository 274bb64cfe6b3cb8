//! `stillmadectl author spend` and `author settle`, which show and correct what the model has cost.

use stillmade_protocol::{
    TurnId,
    admin::{GetSpend, SettleTurn, Total},
    worker::{Dollars, Turn, TurnState},
};

use crate::{
    error::{ExitStatus, Result},
    output::Output,
    worker,
};

pub async fn spend(output: Output) -> Result<ExitStatus> {
    let mut admin = worker::connect_as_admin().await?;
    let mut spend = admin.call(&GetSpend { before: None }).await?;
    while let Some(last) = spend.turns.last()
        && let mut page = admin.call(&GetSpend { before: Some(last.turn) }).await?.turns
        && !page.is_empty()
    {
        spend.turns.append(&mut page);
    }
    output.document(&spend);
    let amount = |micros: Option<u64>| micros.map_or("-".into(), |it| Dollars(it).to_string());
    let row = |it: &Turn| {
        let tokens = it.tokens.map_or("-".into(), |it| format!("{}+{}", it.input, it.output));
        let [reserved, expense, charged] =
            [Some(it.reserved_micros), it.expense_micros, Some(it.charged_micros)].map(amount);
        [
            it.turn.to_string(),
            format!("{:.0}", it.at),
            it.account.to_string(),
            it.model.clone(),
            it.state.to_string(),
            tokens,
            reserved,
            expense,
            charged,
        ]
    };
    output.table(
        ["TURN", "AT", "ACCOUNT", "MODEL", "STATE", "TOKENS", "RESERVED", "EXPENSE", "CHARGED"],
        spend.turns.iter().rev().map(row),
    );
    output.text("\n");
    let row = |it: &Total| {
        let [expense, charged, limit] =
            [Some(it.expense_micros), Some(it.charged_micros), it.limit_micros].map(amount);
        [it.scope.clone(), it.turns.to_string(), expense, charged, limit, it.name.clone()]
    };
    output.table(
        ["TOTAL", "TURNS", "EXPENSE", "CHARGED", "LIMIT", "OF"],
        spend.totals.iter().map(row),
    );
    for Turn { turn, reason, .. } in spend.turns.iter().filter(|it| it.state == TurnState::Unknown)
    {
        let reason = reason.as_deref().and_then(|it| it.split(';').next()).unwrap_or_default();
        output.note(format!("Turn {turn} blocks every call to the model ({reason}). Look up its cost at the provider, then run: stillmadectl author settle {turn} --cost DOLLARS"));
    }
    Ok(ExitStatus::Success)
}

pub async fn settle(
    turn: TurnId,
    expense_micros: Option<u64>,
    output: Output,
) -> Result<ExitStatus> {
    let settled =
        worker::connect_as_admin().await?.call(&SettleTurn { turn, expense_micros }).await?;
    output.document(&settled);
    let Turn { charged_micros, candidate, .. } = settled.turn;
    output.text(&format!(
        "Turn {turn} counts for {}. Candidate {candidate} can be resumed.\n",
        Dollars(charged_micros)
    ));
    Ok(ExitStatus::Success)
}
