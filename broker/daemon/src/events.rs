//! A project's events. Each client reads the store from its own cursor, so none can fall behind
//! by more than the store keeps, or cost memory by doing so.

use std::io;

use stillmade_engine::transactions::projects;
use stillmade_protocol::{
    varlink::{Mode, Server},
    worker::{EventPage, Events, PAGE, Request},
};

use crate::broker::Broker;

pub async fn follow(
    broker: &Broker,
    server: &mut Server<Request>,
    request: Events,
    mode: Mode,
) -> io::Result<()> {
    let (mut news, mut after) =
        (broker.store.subscribers.subscribe(&request.project), request.after);
    let mut is_first = true;
    loop {
        let project = request.project.clone();
        let page = match broker
            .store
            .query(move |records| projects::events(records, &project, after))
            .await
        {
            Ok(page) if mode == Mode::More => page,
            last => return server.answer(last).await,
        };
        let (cursor, count) = (page.cursor, page.events.len());
        after = Some(cursor);
        if std::mem::take(&mut is_first) || count > 0 {
            server.reply_and_continue(page).await?;
        }
        if count < PAGE {
            tokio::select! {
                _ = news.changed() => {}
                () = server.stream().has_input() => {
                    return server.reply(EventPage { events: Vec::new(), cursor }).await;
                }
            }
        }
    }
}
