//! Parses the three requests that a job may send to the proxy: the probe, the list of refs, and a
//! pack.

use std::io::{BufRead, Read};

use stillmade_protocol::fetch::{MAX_REQUEST_BYTES, PROBE_PATH, REPOSITORY_PATH};

const MAX_HEAD_BYTES: u64 = 16 << 10;
const MAX_HEADERS: usize = 32;
const LIST: &str = "/info/refs?service=git-upload-pack";
const UPLOAD: &str = "/git-upload-pack";

#[derive(Debug, PartialEq)]
pub enum ProxyRequest {
    Probe,
    Git(GitRequest),
}

/// Of all the text that the job sends, only the body is passed on to the Git host.
#[derive(Debug, PartialEq)]
pub struct GitRequest {
    /// Absent in a request for the list of refs.
    pub body: Option<Vec<u8>>,
    pub is_gzip: bool,
    pub is_version_2: bool,
}

impl GitRequest {
    /// Returns the path and query that follow the repository's URL.
    pub fn suffix(&self) -> &'static str {
        if self.body.is_some() { UPLOAD } else { LIST }
    }

    pub fn answer_type(&self) -> &'static str {
        match self.body {
            Some(_) => "application/x-git-upload-pack-result",
            None => "application/x-git-upload-pack-advertisement",
        }
    }
}

/// Returns `None` for any request but the three that are allowed.
pub fn read(mut connection: impl BufRead) -> Option<ProxyRequest> {
    let (mut head, mut limited) = (Vec::new(), connection.by_ref().take(MAX_HEAD_BYTES));
    while !head.ends_with(b"\r\n\r\n") {
        limited.read_until(b'\n', &mut head).ok().filter(|length| *length > 0)?;
    }
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    request.parse(&head).ok()?;
    let header = |name| {
        let found = request.headers.iter().find(|it| it.name.eq_ignore_ascii_case(name))?;
        str::from_utf8(found.value).ok()
    };
    let body = match (request.method?, request.path?.strip_prefix(REPOSITORY_PATH)) {
        ("GET", None) if request.path? == PROBE_PATH => return Some(ProxyRequest::Probe),
        ("GET", Some(LIST)) => None,
        ("POST", Some(UPLOAD)) => {
            let length = header("Content-Length")?.parse::<u64>().ok();
            let length = length.filter(|it| *it <= MAX_REQUEST_BYTES)?;
            let mut body = vec![0; length as usize];
            connection.read_exact(&mut body).ok()?;
            Some(body)
        }
        _ => return None,
    };
    let (is_gzip, is_version_2) =
        (header("Content-Encoding") == Some("gzip"), header("Git-Protocol") == Some("version=2"));
    Some(ProxyRequest::Git(GitRequest { body, is_gzip, is_version_2 }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ask(line: &str, rest: &str) -> Option<ProxyRequest> {
        read(format!("{line} HTTP/1.1\r\n{rest}").as_bytes())
    }

    #[test]
    fn only_reading_the_one_repository_is_understood() {
        let upload = "POST /repository/git-upload-pack";
        let expected =
            GitRequest { body: Some(b"0000".into()), is_gzip: false, is_version_2: true };
        assert_eq!(
            ask(upload, "git-protocol: version=2\r\nContent-Length: 4\r\n\r\n0000"),
            Some(ProxyRequest::Git(expected))
        );
        for line in [
            "POST /repository/git-receive-pack",
            "GET /repository/info/refs?service=git-receive-pack",
            "GET /repository/../other/info/refs?service=git-upload-pack",
            "GET /other/info/refs?service=git-upload-pack",
            "GET /repository/HEAD",
            "CONNECT git.example:443",
        ] {
            assert_eq!(ask(line, "Content-Length: 0\r\n\r\n"), None, "{line}");
        }
        for rest in [
            "\r\n",
            "Content-Length: 99999999999\r\n\r\n",
            "Content-Length: 5\r\n\r\n0",
            &"a: b\r\n".repeat(9999),
        ] {
            assert_eq!(ask(upload, rest), None);
        }
    }
}
