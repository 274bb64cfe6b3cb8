//! Installs the approved video runtime when a request first needs it.

use stillmade_jobs::VIDEO_RUNTIME;
use stillmade_protocol::worker::Error;

use crate::broker::Broker;

/// Answers a request, and does so again after installing the runtime if that was all that it lacked.
pub async fn installing<R: Clone, T, F: Future<Output = Result<T, Error>>>(
    broker: &Broker,
    request: R,
    answer: impl Fn(R) -> F,
) -> Result<T, Error> {
    // A request can be large, so it is copied only while it might be needed again.
    let again = broker.installer.is_installable(VIDEO_RUNTIME).await.then(|| request.clone());
    match (answer(request).await, again) {
        (Err(Error::NotFound { kind, name }), Some(request))
            if (&*kind, &*name) == ("runtime", VIDEO_RUNTIME) =>
        {
            let name = VIDEO_RUNTIME.parse().expect("the constant is valid");
            broker.installer.install_approved(name).await?;
            answer(request).await
        }
        (answered, _) => answered,
    }
}
