//! Connects one run to one repository. The job speaks plain HTTP to the proxy, and the proxy speaks
//! HTTPS to the Git host.

use std::{
    io::{self, BufReader, Cursor, Read, Write},
    net::{TcpStream, ToSocketAddrs},
    sync::Arc,
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use stillmade_domain::Cause;
use stillmade_protocol::{
    journal,
    json::shorten,
    worker::{Failure, Traffic},
};
use stillmade_source::Url;
use tracing::info;
use ureq::{
    Agent, Body,
    http::{self, Response, StatusCode, Uri, header},
};

use super::{
    access::GitAccess,
    request::{self, GitRequest, ProxyRequest},
    throttle,
};
use crate::https;

const MAX_REDIRECTS: usize = 5;
const CHUNK_BYTES: usize = 64 << 10;
/// Some Git hosts serve Git's protocol only to a user agent that starts with `git/`.
const USER_AGENT: &str = concat!("git/stillmade-worker-", env!("CARGO_PKG_VERSION"));

pub struct GitProxy {
    access: Arc<GitAccess>,
    agent: Agent,
    most: Traffic,
    timeout: Duration,
    state: Mutex<ProxyState>,
}

pub struct ProxyState {
    /// A redirect changes this URL for all later requests, as it does in Git.
    repository: Url,
    /// Whether the Git host has listed the repository's refs without a token.
    is_public: bool,
    pub used: Traffic,
    /// The first thing that went wrong. Git sees only a closed connection, and cannot explain it.
    pub fault: Option<Failure>,
}

enum HostAnswer {
    /// The body is in Git's protocol.
    Git(Box<dyn Read>),
    Redirect(Url),
    Throttled,
}

impl GitProxy {
    pub fn new(access: Arc<GitAccess>, repository: Url, most: Traffic, timeout: Duration) -> Self {
        let settings =
            https::settings().max_redirects(0).user_agent(USER_AGENT).timeout_global(Some(timeout));
        let state =
            ProxyState { repository, is_public: false, used: Traffic::default(), fault: None };
        Self { access, agent: settings.build().new_agent(), most, timeout, state: state.into() }
    }

    pub fn state(&self) -> MutexGuard<'_, ProxyState> {
        self.state.lock()
    }

    pub fn serve(&self, job: TcpStream) {
        let timeout = Some(self.timeout);
        let ready = job.set_read_timeout(timeout).and_then(|()| job.set_write_timeout(timeout));
        let served = match ready.ok().and_then(|()| request::read(BufReader::new(&job))) {
            Some(ProxyRequest::Probe) => self.name_addresses(&job),
            Some(ProxyRequest::Git(git)) => self.forward(&git, &job),
            None => Err(Cause::RequestRefused
                .failure("the job asked the proxy for something other than a fetch")),
        };
        if let Err(fault) = served {
            self.state().fault.get_or_insert(fault);
        }
    }

    /// Tells the job which addresses the broker connects to, so that the job can prove that it
    /// cannot reach them itself.
    fn name_addresses(&self, mut job: &TcpStream) -> Result<(), Failure> {
        let url = self.state().repository.to_string();
        let uri: Uri = url.parse().map_err(|error| unreachable(&url, error))?;
        let next_hop = match self.agent.config().proxy().filter(|proxy| !proxy.is_no_proxy(&uri)) {
            Some(proxy) => (proxy.host(), proxy.port()),
            None => (uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(https::PORT)),
        };
        let addresses = next_hop.to_socket_addrs().map_err(|error| unreachable(&url, error))?;
        let lines: String = addresses.map(|address| format!("{address}\n")).collect();
        // A job that has stopped listening fails by itself.
        let _ = job.write_all(format!("{}{lines}", head("text/plain")).as_bytes());
        Ok(())
    }

    fn forward(&self, git: &GitRequest, job: &TcpStream) -> Result<(), Failure> {
        for _ in 0..=MAX_REDIRECTS {
            let url = self.state().repository.clone();
            let mut token = self.access.authorization(&url);
            let mut answer = self.ask(&url, git, token)?;
            // The Git host's token may also open private repositories, so it must not be sent until
            // the repository is known to be public, even after a 429.
            let may_use_public_token = token.is_none() && self.state().is_public;
            if matches!(answer, HostAnswer::Throttled) && may_use_public_token {
                token = self.access.public_authorization(&url);
                if token.is_some() {
                    answer = self.ask(&url, git, token)?;
                }
            }
            match answer {
                HostAnswer::Git(body) => {
                    self.state().is_public |= token.is_none();
                    return self.relay(&url, body, git, job);
                }
                HostAnswer::Redirect(next) => {
                    let mut state = self.state();
                    (state.repository, state.is_public) = (next, false);
                }
                HostAnswer::Throttled => {
                    return Err(throttle::failure(may_use_public_token && token.is_none()));
                }
            }
        }
        Err(Cause::RedirectRefused
            .failure(format!("there are more than {MAX_REDIRECTS} redirects")))
    }

    /// The body of an error is never relayed or quoted, because the body could repeat the token.
    fn ask(&self, url: &Url, git: &GitRequest, token: Option<&str>) -> Result<HostAnswer, Failure> {
        let response = self.send(url, git, token)?;
        let status = response.status();
        if status.is_redirection() {
            return self.redirected(url, &response, git).map(HostAnswer::Redirect).map_err(|it| {
                Cause::RedirectRefused.failure(format!("{url} redirects elsewhere, and {it}"))
            });
        }
        let is_git = response.body().mime_type() == Some(git.answer_type());
        let names_a_wait = response.headers().contains_key(header::RETRY_AFTER);
        let mut body = response.into_body().into_reader();
        let start = throttle::preview(&mut body);
        let (cause, message) = match (status, token) {
            (StatusCode::OK, _) if is_git => {
                let start = start.map_err(|error| cut_short(url, error))?;
                return Ok(match throttle::is_reported_in_stream(&start) {
                    true => HostAnswer::Throttled,
                    false => HostAnswer::Git(Box::new(Cursor::new(start).chain(body))),
                });
            }
            (StatusCode::TOO_MANY_REQUESTS, _) => return Ok(HostAnswer::Throttled),
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _)
                if names_a_wait
                    || start.as_ref().is_ok_and(|it| throttle::is_mentioned_in(it))
                    || token.is_none() && self.state().is_public =>
            {
                return Ok(HostAnswer::Throttled);
            }
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, Some(_)) => {
                (Cause::AccessDenied, "refuses the admin's token")
            }
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, None) => (
                Cause::AccessDenied,
                "is private or does not exist, and no token serves this fetch; \
                 if it is public, its host is limiting anonymous downloads, so try again later",
            ),
            // GitHub answers 404 for a repository that the token may not read.
            (StatusCode::NOT_FOUND, Some(_)) => {
                (Cause::AccessDenied, "is closed to the admin's token, or does not exist")
            }
            (StatusCode::OK | StatusCode::NOT_FOUND | StatusCode::GONE, _) => (
                Cause::NotARepository,
                "is not a Git repository; give the address that git clone takes",
            ),
            _ => return Err(unreachable(url, format!("it answers {status}"))),
        };
        Err(cause.failure(format!("{url} {message}")))
    }

    fn send(
        &self,
        url: &Url,
        git: &GitRequest,
        token: Option<&str>,
    ) -> Result<Response<Body>, Failure> {
        let GitRequest { body, is_gzip, is_version_2 } = git;
        self.spend(Traffic { requests: 1, bytes: body.as_ref().map_or(0, |it| it.len() as u64) })?;
        let headers = [
            ("Authorization", token),
            ("Git-Protocol", is_version_2.then_some("version=2")),
            ("Content-Encoding", is_gzip.then_some("gzip")),
            ("Content-Type", body.as_ref().map(|_| "application/x-git-upload-pack-request")),
        ];
        let mut request = http::Request::builder().uri(format!("{url}{}", git.suffix()));
        for (name, value) in headers.into_iter().filter_map(|(name, value)| Some((name, value?))) {
            request = request.header(name, value);
        }
        let run = || match body {
            Some(body) => self.agent.run(request.method("POST").body(&body[..])?),
            None => self.agent.run(request.body(())?),
        };
        let response = run();
        let status = response.as_ref().map_or(0, |it| it.status().as_u16());
        info!(
            message_id = journal::FETCH_FORWARDED,
            stillmade_url = %url,
            stillmade_status = status,
            "Asked {} for a repository",
            url.host(),
        );
        response.map_err(|error| unreachable(url, error))
    }

    fn redirected(
        &self,
        from: &Url,
        response: &Response<Body>,
        git: &GitRequest,
    ) -> Result<Url, String> {
        let location = response.headers().get(header::LOCATION).and_then(|it| it.to_str().ok());
        let location = match location.ok_or("it names no address")? {
            path if path.starts_with('/') => format!("https://{}{path}", from.host()),
            address if address.starts_with("https://") => address.into(),
            _ => return Err("not to an HTTPS address".into()),
        };
        let url: Url = location.strip_suffix(git.suffix()).ok_or("not to a repository")?.parse()?;
        self.access.check_host(url.host()).map(|()| url)
    }

    fn relay(
        &self,
        url: &Url,
        mut body: impl Read,
        git: &GitRequest,
        mut job: &TcpStream,
    ) -> Result<(), Failure> {
        let mut chunk = vec![0; CHUNK_BYTES];
        let mut is_heard = job.write_all(head(git.answer_type()).as_bytes()).is_ok();
        while is_heard {
            let length = body.read(&mut chunk).map_err(|error| cut_short(url, error))?;
            self.spend(Traffic { requests: 0, bytes: length as u64 })?;
            is_heard = length > 0 && job.write_all(&chunk[..length]).is_ok();
        }
        Ok(())
    }

    fn spend(&self, more: Traffic) -> Result<(), Failure> {
        let used = &mut self.state().used;
        let total =
            Traffic { requests: used.requests + more.requests, bytes: used.bytes + more.bytes };
        let (limit, unit) = match self.most {
            Traffic { requests, .. } if total.requests > requests => (requests, "requests"),
            Traffic { bytes, .. } if total.bytes > bytes => (bytes, "bytes"),
            _ => {
                *used = total;
                return Ok(());
            }
        };
        Err(Cause::FetchLimit.failure(format!(
            "the repository needs more than the {limit} {unit} that this fetch has for it"
        )))
    }
}

fn head(content_type: &str) -> String {
    format!("HTTP/1.1 200 OK\r\nContent-Type: {content_type}\r\nConnection: close\r\n\r\n")
}

fn cut_short(url: &Url, error: io::Error) -> Failure {
    let message = format!("the answer of {url} broke off: {error}");
    Failure { retryable: true, ..Cause::TransferCut.failure(message) }
}

fn unreachable(url: impl std::fmt::Display, reason: impl std::fmt::Display) -> Failure {
    let message = format!("cannot reach {url}: {}", shorten(reason));
    Failure { retryable: true, ..Cause::HostUnreachable.failure(message) }
}
