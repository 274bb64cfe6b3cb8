//! Which repositories one fetch may reach, and with which token. Only root's configuration decides.

use base64::prelude::{BASE64_STANDARD, Engine};
use stillmade_policy::config::{Private, Sources};
use stillmade_protocol::{Label, worker::Error};
use stillmade_source::Url;

use crate::https;

/// GitHub wants this name beside an app's token, and most hosts take any.
const DEFAULT_USER: &str = "x-access-token";

pub struct Access {
    hosts: Vec<String>,
    token: Option<Token>,
}

struct Token {
    prefix: Url,
    authorization: String,
}

impl Access {
    /// The token goes by the caller's own address, so no public repository's submodule can use it.
    pub fn new(config: &Sources, url: &Url, project: Option<&Label>) -> Result<Self, Error> {
        let is_allowed = |it: &&Private| match project {
            Some(project) => it.projects.iter().any(|name| name == project.as_str()),
            None => it.projects.is_empty(),
        };
        let prefixes = config
            .private
            .iter()
            .filter(is_allowed)
            .filter_map(|it| Some((it, it.prefix().parse().ok()?)));
        let closest = prefixes
            .filter(|(_, prefix)| url.is_below(prefix))
            .max_by_key(|(it, _)| it.prefix().len());
        let token = closest.map(|(private, prefix)| {
            authorization(private).map(|authorization| Token { prefix, authorization })
        });
        Ok(Self { hosts: config.hosts().map(String::from).collect(), token: token.transpose()? })
    }

    pub fn is_private(&self) -> bool {
        self.token.is_some()
    }

    pub fn check_host(&self, host: &str) -> Result<(), String> {
        match self.hosts.iter().any(|listed| listed == host) {
            true => Ok(()),
            false => Err(format!(
                "{host:?} is not among this worker's hosts {:?}; the admin lists them under [sources]",
                self.hosts
            )),
        }
    }

    pub fn authorization(&self, url: &Url) -> Option<&str> {
        self.token
            .as_ref()
            .filter(|it| url.is_below(&it.prefix))
            .map(|it| it.authorization.as_str())
    }
}

fn authorization(private: &Private) -> Result<String, Error> {
    let token =
        https::credential(private.credential()).map_err(|reason| Error::Fault { reason })?;
    let user = private.user.as_deref().unwrap_or(DEFAULT_USER);
    Ok(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{token}"))))
}
