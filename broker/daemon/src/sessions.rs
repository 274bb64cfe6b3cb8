//! The calls that save, export from and close sessions.

use stillmade_engine::Submission;
use stillmade_protocol::{
    ExecutionId,
    worker::{Checkpointed, Error, ExportSession, SessionReply, Submitted},
};
use stillmade_session::CloseReason;

use crate::broker::Broker;

pub async fn checkpoint(broker: &Broker, execution: ExecutionId) -> Result<Checkpointed, Error> {
    match broker.sessions.get(execution) {
        Ok(session) => session.save(None).await,
        Err(_) => broker.engine.checkpoint(execution).await,
    }
}

pub async fn export(
    broker: &Broker,
    ExportSession { request_id, session, actor, operation }: ExportSession,
    parameters: String,
) -> Result<Submitted, Error> {
    let submission = Submission { actor, ..Submission::new(request_id, parameters)? };
    let execution = match broker.engine.find_repeat(&submission).await? {
        Some(earlier) => earlier,
        None => broker.sessions.get(session)?.export(submission, operation).await?,
    };
    Ok(Submitted { execution })
}

pub async fn close(broker: &Broker, id: ExecutionId) -> Result<SessionReply, Error> {
    let session = broker.sessions.get(id)?;
    session.close(CloseReason::Requested).await?;
    Ok(SessionReply { session: session.describe() })
}
