//! Sums the spending ledger for the admin: in all, and by account, source and model.

use std::collections::BTreeMap;

use stillmade_policy::config::Authoring;
use stillmade_protocol::{
    TurnId,
    admin::{Spend, Total},
    worker::Error,
};
use stillmade_store::Records;

const MAX_TOTALS_PER_SCOPE: usize = 1000;

/// Only the first page has totals, so a call with `before` returns none.
pub fn report(
    records: &Records,
    settings: &Authoring,
    before: Option<TurnId>,
) -> Result<Spend, Error> {
    let (limits, mut all) = (settings.limits(), Vec::new());
    if before.is_none() {
        records.turns().each(|turn| {
            all.push(turn);
            Ok(())
        })?;
    }
    // Turns that share a repository or a Git tree are one source, named after its first turn.
    let mut sources = BTreeMap::<String, String>::new();
    for turn in &all {
        if !sources.contains_key(&turn.git_tree) {
            let name = turn.repository.clone().unwrap_or_else(|| format!("tree {}", turn.git_tree));
            let linked = records.turns().of_source(turn.repository.as_deref(), &turn.git_tree)?;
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
    Ok(Spend { totals, turns: records.turns().list(before)? })
}
