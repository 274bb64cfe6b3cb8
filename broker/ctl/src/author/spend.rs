//! `stillmadectl author spend` and `author settle`, which show and correct what the model has cost.

use stillmade_protocol::{
    TurnId,
    admin::{GetSpend, SettleTurn},
    worker::{Dollars, Turn, TurnState},
};

use crate::{
    error::{ExitStatus, Result},
    output::{self, Table, note, or_dash, say},
    shell::quoted,
    worker,
};

pub async fn spend() -> Result<ExitStatus> {
    let mut spend = worker::call_as_admin(&GetSpend { before: None }).await?;
    while let Some(last) = spend.turns.last()
        && let page = worker::call_as_admin(&GetSpend { before: Some(last.turn) }).await?.turns
        && !page.is_empty()
    {
        spend.turns.extend(page);
    }
    output::document(&spend);
    Table::of(&Vec::from_iter(spend.turns.iter().rev()))
        .column("TURN", |it| it.turn)
        .column("AT", |it| format!("{:.0}", it.at))
        .column("ACCOUNT", |it| &it.account)
        .column("MODEL", |it| &it.model)
        .column("STATE", |it| it.state)
        .column("TOKENS", |it| or_dash(it.tokens.map(|it| format!("{}+{}", it.input, it.output))))
        .column("RESERVED", |it| Dollars(it.reserved_micros))
        .column("EXPENSE", |it| or_dash(it.expense_micros.map(Dollars)))
        .column("CHARGED", |it| Dollars(it.charged_micros))
        .print();
    say!("");
    Table::of(&spend.totals)
        .column("TOTAL", |it| &it.scope)
        .column("TURNS", |it| it.turns)
        .column("EXPENSE", |it| Dollars(it.expense_micros))
        .column("CHARGED", |it| Dollars(it.charged_micros))
        .column("LIMIT", |it| or_dash(it.limit_micros.map(Dollars)))
        .column("OF", |it| &it.name)
        .print();
    let unknown = spend.turns.iter().filter(|it| it.state == TurnState::Unknown);
    for Turn { turn, reason, .. } in unknown {
        let reason = reason.as_deref().and_then(|it| it.split(';').next()).unwrap_or_default();
        note!(
            "Turn {turn} blocks every call to the model ({reason}). Look up its cost at the provider, then run: stillmadectl author settle {turn} --cost DOLLARS"
        );
    }
    Ok(ExitStatus::Success)
}

pub async fn settle(turn: TurnId, expense_micros: Option<u64>) -> Result<ExitStatus> {
    let settled = worker::call_as_admin(&SettleTurn { turn, expense_micros }).await?;
    output::document(&settled);
    let Turn { charged_micros, candidate, account, .. } = settled.turn;
    say!("Turn {turn} counts for {}.", Dollars(charged_micros));
    say!(
        "Go on with: stillmadectl author resume {candidate} --account {} --max-spend DOLLARS",
        quoted(account.as_str())
    );
    Ok(ExitStatus::Success)
}
