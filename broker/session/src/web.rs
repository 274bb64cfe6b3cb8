//! Serves the page over HTTP, and upgrades `/stream` to a WebSocket for the relay. TLS is left to a
//! proxy, so that the broker holds no TLS key.

use std::{convert::Infallible, path::Path, sync::Arc, time::Duration};

use http_body_util::Full;
use hyper::{
    Method, Request, StatusCode,
    body::{Bytes, Incoming},
    header::{self, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use stillmade_protocol::{RelativePath, journal, json};
use tokio::{
    net::TcpListener,
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep, timeout},
};
use tokio_tungstenite::tungstenite::{
    handshake::server::create_response_with_body,
    protocol::{Role, WebSocketConfig},
};
use tracing::warn;

use crate::{
    registry::Sessions,
    relay::{self, Socket},
    rfb::MAX_CLIPBOARD_BYTES,
    viewers::Disconnect,
};

const PAGE_FOLDER: &str = "/usr/share/stillmade/page";
/// The limit on connections that have not shown a token. Each session limits its own streams.
const MAX_UNAUTHENTICATED: usize = 512;
const UNAUTHENTICATED_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HEADER_BYTES: usize = 32 << 10;
const MAX_MESSAGE_BYTES: usize = MAX_CLIPBOARD_BYTES + 1024;
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);
/// Anyone who reaches the port can be refused, and must not be able to fill the journal.
const REFUSAL_LOG_INTERVAL: Duration = Duration::from_secs(1);

type Response = hyper::Response<Full<Bytes>>;

struct PageServer {
    sessions: Arc<Sessions>,
    /// The origins whose pages may open a stream.
    origins: Vec<String>,
    content_policy: HeaderValue,
    last_refusal: Mutex<Option<Instant>>,
}

pub async fn serve(sessions: Arc<Sessions>, listener: TcpListener) -> Infallible {
    let server = Arc::new(PageServer::new(sessions));
    let permits = Arc::new(Semaphore::new(MAX_UNAUTHENTICATED));
    loop {
        let permit = Arc::new(permits.clone().acquire_owned().await.expect("it is never closed"));
        let Ok((socket, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        // Input and the updates that it causes are small, and must be sent at once. If the socket
        // is already dead, serving the connection fails.
        let _ = socket.set_nodelay(true);
        let server = server.clone();
        let service = service_fn(move |request| server.clone().answer(request, permit.clone()));
        let connection = http1::Builder::new()
            .max_buf_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(socket), service);
        tokio::spawn(timeout(UNAUTHENTICATED_TIMEOUT, connection.with_upgrades()));
    }
}

impl PageServer {
    fn new(sessions: Arc<Sessions>) -> Self {
        let mut origins = sessions.config.sessions.embedding_origins();
        let ancestors = if origins.is_empty() { "'none'".into() } else { origins.join(" ") };
        let content_policy = format!(
            "default-src 'none'; script-src 'self'; style-src 'self'; img-src data: blob:; \
             connect-src 'self'; base-uri 'none'; frame-ancestors {ancestors}"
        );
        origins.push(sessions.config.sessions.own_origin());
        let content_policy =
            content_policy.try_into().expect("the configuration has checked its origins");
        Self { sessions, origins, content_policy, last_refusal: Mutex::default() }
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        permit: Arc<OwnedSemaphorePermit>,
    ) -> Result<Response, Infallible> {
        let mut response = match (request.method(), request.uri().path()) {
            (&Method::GET, "/stream") => self.clone().upgrade(request, permit),
            (&Method::GET | &Method::HEAD, "/") => file("index.html").await,
            (&Method::GET | &Method::HEAD, path) => file(path.trim_start_matches('/')).await,
            _ => plain(StatusCode::METHOD_NOT_ALLOWED, "Only GET and HEAD are answered."),
        };
        response.headers_mut().extend([
            (header::CONTENT_SECURITY_POLICY, self.content_policy.clone()),
            (header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
            (header::CACHE_CONTROL, HeaderValue::from_static("no-cache")),
        ]);
        Ok(response)
    }

    fn upgrade(
        self: Arc<Self>,
        request: Request<Incoming>,
        permit: Arc<OwnedSemaphorePermit>,
    ) -> Response {
        let origin = request.headers().get(header::ORIGIN).and_then(|it| it.to_str().ok());
        if !self.origins.iter().any(|allowed| Some(allowed.as_str()) == origin) {
            self.log_refusal(Disconnect::Origin, origin);
            let text = "The origin is not in public_url or embedding_origins.";
            return plain(StatusCode::FORBIDDEN, text);
        }
        let response = match create_response_with_body(&request, Full::default) {
            Ok(response) => response,
            Err(error) => return plain(StatusCode::BAD_REQUEST, &error.to_string()),
        };
        let id = request.uri().query().and_then(|it| it.strip_prefix("session=")?.parse().ok());
        tokio::spawn(async move {
            let Ok(upgraded) = hyper::upgrade::on(request).await else { return };
            let limits = WebSocketConfig::default()
                .read_buffer_size(4 << 10)
                .max_message_size(Some(MAX_MESSAGE_BYTES))
                .max_frame_size(Some(MAX_MESSAGE_BYTES));
            let mut socket =
                Socket::from_raw_socket(TokioIo::new(upgraded), Role::Server, Some(limits)).await;
            let joined = match id.and_then(|id| self.sessions.get(id).ok()) {
                Some(session) => relay::join(&mut socket, &session).await.map(|id| (session, id)),
                None => Err(Disconnect::SessionUnknown),
            };
            match joined {
                Ok((session, id)) => {
                    drop(permit);
                    relay::relay(socket, session, id).await;
                }
                Err(reason) => {
                    self.log_refusal(reason, None);
                    relay::refuse(socket, reason).await;
                }
            }
        });
        response
    }

    fn log_refusal(&self, reason: Disconnect, origin: Option<&str>) {
        let mut last = self.last_refusal.lock();
        if last.is_none_or(|at| at.elapsed() >= REFUSAL_LOG_INTERVAL) {
            *last = Some(Instant::now());
            warn!(
                message_id = journal::STREAM_REFUSED,
                stillmade_cause = %reason,
                stillmade_origin = origin.map(json::shorten),
                "Refused a stream ({reason})",
            );
        }
    }
}

async fn file(path: &str) -> Response {
    let read = async {
        let kind = match path.rsplit_once('.')?.1 {
            "html" => "text/html; charset=utf-8",
            "css" => "text/css; charset=utf-8",
            "js" => "text/javascript; charset=utf-8",
            _ => return None,
        };
        let path = Path::new(PAGE_FOLDER).join(path.parse::<RelativePath>().ok()?);
        Some(with_type(kind, tokio::fs::read(path).await.ok()?))
    };
    read.await.unwrap_or_else(|| plain(StatusCode::NOT_FOUND, "There is no such file."))
}

fn plain(status: StatusCode, text: &str) -> Response {
    let mut response = with_type("text/plain; charset=utf-8", format!("{text}\n").into());
    *response.status_mut() = status;
    response
}

fn with_type(kind: &'static str, bytes: Vec<u8>) -> Response {
    let mut response = Response::new(bytes.into());
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
