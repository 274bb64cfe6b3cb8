//! Gets files over HTTPS from the admin's hosts, within a budget. No request carries a token.

use std::{
    fmt::Display,
    io::{Read, Write},
    time::{Duration, Instant},
};

use stillmade_domain::{Cause, JobError};
use stillmade_policy::config::Sources;
use stillmade_protocol::{
    json::shorten,
    worker::{Failure, Traffic},
};
use ureq::{Agent, Body, http::Uri};

use crate::https;

pub const MAX_REDIRECTS: u64 = 5;
const MAX_URL_BYTES: usize = 4096;
const MAX_FILE_BYTES: u64 = 512 << 20;
/// This is for all of a job's downloads together.
const TIMEOUT: Duration = Duration::from_mins(30);
const CHUNK_BYTES: usize = 256 << 10;

pub struct Client<'a> {
    pub used: Traffic,
    most: Traffic,
    config: &'a Sources,
    agent: Agent,
    deadline: Instant,
}

/// Returns the host of an address as the admin would list it.
pub fn host_of(url: &str) -> Result<String, String> {
    let is_plain = url.len() <= MAX_URL_BYTES && url.bytes().all(|it| it.is_ascii_graphic());
    let uri = url.parse::<Uri>().ok().filter(|it| is_plain && it.scheme_str() == Some("https"));
    match uri.as_ref().and_then(Uri::authority).map(|it| it.as_str().to_lowercase()) {
        Some(host) if !host.contains('@') => Ok(host.strip_suffix(":443").unwrap_or(&host).into()),
        _ => Err(format!(
            "an address starts with https://, names no user, and has at most {MAX_URL_BYTES} ASCII characters"
        )),
    }
}

impl<'a> Client<'a> {
    pub fn new(config: &'a Sources, most: Traffic) -> Self {
        // Redirects are followed by hand, so that each one's host is checked.
        let settings = https::settings().max_redirects(0).accept_encoding("identity");
        let agent = settings.timeout_recv_response(Some(TIMEOUT)).build().new_agent();
        Self { used: Traffic::default(), most, config, agent, deadline: Instant::now() + TIMEOUT }
    }

    /// Copies a file to `output`, and returns its length.
    pub fn get(
        &mut self,
        url: &str,
        mut output: impl Write,
        is_wanted: &dyn Fn() -> Result<(), JobError>,
    ) -> Result<u64, JobError> {
        is_wanted()?;
        let mut body = self.open(url)?.into_reader();
        let (mut chunk, mut length) = (vec![0; CHUNK_BYTES], 0);
        loop {
            let read = body.read(&mut chunk).map_err(|it| failed(Cause::TransferCut, url, it))?;
            if read == 0 {
                return Ok(length);
            }
            length += read as u64;
            self.used.bytes += read as u64;
            if length > MAX_FILE_BYTES {
                let reason = format!("it has more than {MAX_FILE_BYTES} bytes");
                return Err(failed(Cause::FetchLimit, url, reason).into());
            }
            if self.used.bytes > self.most.bytes {
                return Err(over_budget(url, self.most.bytes, "bytes").into());
            }
            output.write_all(&chunk[..read])?;
            is_wanted()?;
        }
    }

    fn open(&mut self, url: &str) -> Result<Body, Failure> {
        let mut address = url.to_owned();
        for _ in 0..=MAX_REDIRECTS {
            let host = host_of(&address).and_then(|it| self.config.check_host(&it).map(|()| it));
            let host = host.map_err(|reason| {
                failed(Cause::RedirectRefused, url, format!("its redirect is refused: {reason}"))
            })?;
            if self.used.requests == self.most.requests {
                return Err(over_budget(url, self.most.requests, "requests"));
            }
            self.used.requests += 1;
            let time_left = self.deadline.saturating_duration_since(Instant::now());
            let request = self.agent.get(&address).config().timeout_global(Some(time_left)).build();
            let response = request.call().map_err(|it| failed(Cause::HostUnreachable, url, it))?;
            let location = response.headers().get("Location").and_then(|it| it.to_str().ok());
            address = match (response.status().as_u16(), location) {
                (200, _) => return Ok(response.into_body()),
                (301..=308, Some(path)) if path.starts_with('/') => format!("https://{host}{path}"),
                (301..=308, Some(other)) => other.into(),
                (status, _) => {
                    let cause =
                        if status == 429 { Cause::HostThrottled } else { Cause::FetchFailed };
                    return Err(failed(
                        cause,
                        url,
                        format!("{host} answers {}", response.status()),
                    ));
                }
            };
        }
        Err(failed(Cause::RedirectRefused, url, format!("it has over {MAX_REDIRECTS} redirects")))
    }
}

fn over_budget(url: &str, most: u64, unit: &str) -> Failure {
    let reason = format!(
        "the build's downloads take more than {most} {unit}, which is a build's limit or the rest of the project's allowance"
    );
    failed(Cause::FetchLimit, url, reason)
}

fn failed(cause: Cause, url: &str, reason: impl Display) -> Failure {
    cause.failure(format!("cannot download {}: {reason}", shorten(url)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_one_plain_host() {
        assert_eq!(host_of("https://A.example:443/x?y").unwrap(), "a.example");
        assert_eq!(host_of("https://a.example:8443/x").unwrap(), "a.example:8443");
        for bad in ["http://a.example/x", "https://a.example@b.example/", "/x", "https://a/é", ""]
        {
            assert!(host_of(bad).is_err(), "{bad:?}");
        }
    }
}
