//! One turn with the model: reserved, sent once, and recorded together with its reply.

use std::time::Duration;

use stillmade_jobs::sources;
use stillmade_protocol::{
    json,
    worker::{Dollars, Error, Lack, Tokens, Turn, TurnState},
};
use tokio::time::timeout;

use crate::{
    Authoring,
    candidate::{Next, Record},
    conversation,
    drive::{draining, stopped},
    live::Live,
    provider::{Answer, Ending, Metered, Provider},
    setup, spend,
};

const SHORTER: &str = "your reply was cut at the limit on output tokens, and is lost; you have one more try, so reason less and write less";

impl Authoring {
    /// Waits for the turn that is under way, which a restart would leave unknown. Returns 1 if it still is.
    pub async fn await_turn(&self, patience: Duration) -> usize {
        timeout(patience, self.dispatching.lock()).await.is_err().into()
    }

    /// The inner error is why the conversation cannot go on.
    pub(crate) async fn take_turn(&self, live: &Live) -> Result<Result<(), Lack>, Error> {
        // The ledger allows one dispatch at a time, so the others wait here and are not refused.
        let Some(_turn) = live.unless_stopped(self.dispatching.lock()).await else {
            return Ok(Err(stopped()));
        };
        if self.desk.engine.is_draining() {
            return Ok(Err(draining()));
        }
        let (record, config) = (live.get(), self.desk.config.clone());
        let reserved = self.desk.ledger(move |ledger| -> Result<_, Error> {
            let (store, Record { summary, provisions, identity, .. }) = (&ledger.store, &record);
            let grant = store.read(|records| spend::standing_grant(records, provisions.grant))?;
            let (grant, provider) =
                match grant.and_then(|grant| Ok((grant, Provider::new(&config.authoring)?))) {
                    Ok(found) => found,
                    Err(lack) => return Ok(Err(lack)),
                };
            let (tree, left) = store.read(|records| -> Result<_, Error> {
                Ok((
                    sources::load(records, summary.source, summary.project.as_ref())?.tree,
                    spend::turns_left(records, &grant.account, identity)?,
                ))
            })?;
            let offers = setup::offers(ledger, &config, provisions)?;
            let call = provider.prepare(&conversation::question(
                &config,
                &record,
                &sources::open(store, tree)?,
                &offers,
                left,
            )?);
            let (payer, worst) = (
                (summary.candidate, provisions.grant, identity),
                [call.max_input_tokens(), call.max_output_tokens],
            );
            let (turn, _) = store.write(|records| {
                spend::reserve(records, &config.authoring, payer, provider.model(), worst)
            })?;
            Ok(turn.map(|turn| (turn, provider, call, spend::MAX_TURNS + 1 - left)))
        });
        let (turn, provider, call, number) = match reserved.await? {
            Ok(reserved) => reserved,
            Err(lack) => return Ok(Err(lack)),
        };
        spend::log(&turn);
        live.note(
            "conversation",
            format!(
                "turn {number} of {}: asking {}, with {} reserved",
                spend::MAX_TURNS,
                turn.model,
                Dollars(turn.reserved_micros)
            ),
        );

        let (mut record, prices) = (live.get(), self.desk.config.authoring.prices());
        let (record, going_on) = self
            .desk
            .store(move |store| {
                let (state, tokens, answered_by, going_on) =
                    judge(&mut record, &turn, &provider, provider.send(call));
                let reason = going_on.as_ref().err().map(|it| it.detail.clone());
                let turn =
                    Turn { answered_by, reason, ..spend::conclude(turn, state, tokens, prices) };
                record.note("conversation", format!("turn {number} is {state}{}", cost_of(&turn)));
                // The expense stands even if the candidate's project is gone.
                let written = store.write(|records| {
                    Ok::<_, Error>(records.put_turn(&turn).map(|()| record.put(records))?)
                });
                written.and_then(|(kept, _)| {
                    spend::log(&turn);
                    kept.map(|()| (record, going_on))
                })
            })
            .await?;
        live.publish(record);
        Ok(going_on)
    }
}

fn cost_of(Turn { expense_micros, charged_micros, .. }: &Turn) -> String {
    let cost = expense_micros.map(|it| format!(", and cost {}", Dollars(it))).unwrap_or_default();
    match *charged_micros > expense_micros.unwrap_or(0) {
        true => format!("{cost}; its reservation of {} stands", Dollars(*charged_micros)),
        false => cost,
    }
}

/// Sets what the candidate does next. Returns the turn's state, figures and model, and whether it goes on.
fn judge(
    record: &mut Record,
    turn: &Turn,
    provider: &Provider,
    answer: Answer,
) -> (TurnState, Option<Tokens>, Option<String>, Result<(), Lack>) {
    let Metered { tokens, model, ending } = match answer {
        Answer::Metered(metered) => metered,
        Answer::Rejected(lack) => return (TurnState::Rejected, None, None, Err(lack)),
        Answer::Unknown(reason) => {
            let Lack { cause, detail } = spend::unsettled(turn.turn);
            return (
                TurnState::Unknown,
                None,
                None,
                Err(Lack::new(&cause, format!("{reason}; {detail}"))),
            );
        }
    };
    let model = model.map(json::shorten);
    let was_revision = matches!(std::mem::replace(&mut record.next, Next::Ask), Next::AskShorter);
    let state = match ending {
        Ending::Text(_) => TurnState::Answered,
        Ending::Truncated => TurnState::Truncated,
        Ending::Refused(_) => TurnState::Refused,
    };
    record.notices.clear();
    let going_on = match ending {
        _ if !model.as_ref().is_some_and(|it| provider.is_asked_model(it)) => {
            let other = model.as_deref().unwrap_or_default();
            Err(Lack::new(
                "model-substituted",
                format!(
                    "{} was asked, and {other:?} answered, so its reply is not used; see model under [authoring]",
                    turn.model
                ),
            ))
        }
        Ending::Text(text) => {
            record.next = Next::Read(text);
            Ok(())
        }
        Ending::Truncated if was_revision => Err(Lack::new(
            "reply-truncated",
            format!(
                "a reply and its shorter revision were both cut at {} tokens",
                turn.max_output_tokens
            ),
        )),
        Ending::Truncated => {
            (record.next, record.notices) = (Next::AskShorter, vec![SHORTER.into()]);
            Ok(())
        }
        Ending::Refused(reason) => Err(Lack::new(
            "model-refused",
            format!("the model gave no answer: {}", json::shorten(reason)),
        )),
    };
    (state, Some(tokens), model, going_on)
}
