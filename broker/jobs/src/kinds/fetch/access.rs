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
    config: Sources,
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
            config: config.clone(),
            token: token.transpose()?,
            public_tokens: public_tokens.collect::<Result<_, Error>>()?,
        })
    }

    pub fn forget_private_token(&mut self) {
        self.token = None;
    }

    pub fn is_private(&self) -> bool {
        self.token.is_some()
    }

    pub fn check_host(&self, host: &str) -> Result<(), String> {
        self.config.check_host(host)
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

/// Refuses a repository that a source names, if fetching it would use a token that the source's own
/// fetch did not. `from` is the source's URL, if it has one.
pub fn may_follow(
    config: &Sources,
    from: Option<&str>,
    to: &str,
    project: Option<&Label>,
) -> Result<(), String> {
    let access = |url: &Url| GitAccess::new(config, url, project).map_err(|it| it.to_string());
    let to: Url = to.parse()?;
    let from = from.and_then(|it| it.parse().ok()).map(|it| access(&it)).transpose()?;
    match access(&to)?.is_private() && from.is_none_or(|it| it.authorization(&to).is_none()) {
        true => {
            Err("it needs a token that the source was not fetched with; supply it as a dependency"
                .into())
        }
        false => Ok(()),
    }
}

fn authorization(user: Option<&str>, credential: &str) -> Result<String, Error> {
    let token = https::credential(credential).map_err(|reason| Error::Fault { reason })?;
    let user = user.unwrap_or(DEFAULT_USER);
    Ok(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{token}"))))
}
