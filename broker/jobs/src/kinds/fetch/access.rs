//! Decides which repositories one fetch may reach, and with which token. Only root's configuration
//! counts.

use base64::prelude::{BASE64_STANDARD, Engine};
use stillmade_policy::config::{Private, Sources};
use stillmade_protocol::{Label, worker::Error};
use stillmade_source::Url;

use crate::https;

/// GitHub requires this user name with an app's token, and most other Git hosts accept any name.
const DEFAULT_USER: &str = "x-access-token";

pub struct GitAccess {
    hosts: Vec<String>,
    token: Option<PrivateToken>,
    /// Each Git host that has a token for its public repositories, and the `Authorization` header
    /// for the token.
    public_tokens: Vec<(String, String)>,
}

struct PrivateToken {
    prefix: Url,
    authorization: String,
}

impl GitAccess {
    /// The URL in the request selects the token, so a public repository cannot use a token by
    /// naming a private submodule.
    pub fn new(config: &Sources, url: &Url, project: Option<&Label>) -> Result<Self, Error> {
        let is_allowed = |it: &&Private| match project {
            Some(project) => it.projects.iter().any(|name| name == project.as_str()),
            None => it.projects.is_empty(),
        };
        let allowed = config.private.iter().filter(is_allowed);
        let prefixes = allowed.filter_map(|it| Some((it, it.prefix().parse().ok()?)));
        let covering = prefixes.filter(|(_, prefix)| url.is_below(prefix));
        let closest = covering.max_by_key(|(it, _)| it.prefix().len());
        let token = closest.map(|(private, prefix)| {
            let header = authorization(private.user.as_deref(), private.credential());
            header.map(|authorization| PrivateToken { prefix, authorization })
        });
        let public_tokens = config
            .public
            .iter()
            .map(|it| Ok((it.host().into(), authorization(it.user.as_deref(), it.credential())?)));
        Ok(Self {
            hosts: config.hosts().map(String::from).collect(),
            token: token.transpose()?,
            public_tokens: public_tokens.collect::<Result<_, Error>>()?,
        })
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
        let token = self.token.as_ref()?;
        url.is_below(&token.prefix).then_some(&token.authorization)
    }

    /// Use this token only for a repository that the Git host has already served without a token.
    /// The token may also open private repositories, and every project shares it.
    pub fn public_authorization(&self, url: &Url) -> Option<&str> {
        self.public_tokens.iter().find(|(host, _)| host == url.host()).map(|(_, it)| it.as_str())
    }
}

fn authorization(user: Option<&str>, credential: &str) -> Result<String, Error> {
    let token = https::credential(credential).map_err(|reason| Error::Fault { reason })?;
    let user = user.unwrap_or(DEFAULT_USER);
    Ok(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{token}"))))
}
