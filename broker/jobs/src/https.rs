//! The HTTPS settings for the servers that the broker calls: the runtime source, Debian's mirrors, the
//! hosts of repositories and pinned files, and the provider, which is the service that runs authoring's language model.

use std::{env, fs, path::Path, sync::Arc, time::Duration};

use stillmade_policy::config::Config;
use ureq::{
    Agent, Proxy,
    config::ConfigBuilder,
    http::Uri,
    tls::{RootCerts, TlsConfig},
    typestate::AgentScope,
};

pub(crate) const PORT: u16 = 443;
/// How long a DNS look-up may take, and then how long connecting may take. A runtime download also
/// waits this long for the response's headers. The limit does not apply to a body.
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

/// Lists the remote TCP ports that the broker's Landlock rules let it connect to. The list is empty
/// if no server is configured.
///
/// Besides the ports in the servers' URLs, the list has 53 for a DNS answer that is too long for
/// UDP, 443 as the default and for redirects, and the port of any proxy in the environment.
pub fn ports(config: &Config) -> Vec<u16> {
    let provider = config.authoring.enabled.then(|| config.authoring.endpoint());
    let Config { runtimes, packages, sources, .. } = config;
    let others = [runtimes.source(), packages.mirror(), packages.security_mirror(), provider];
    let servers = Vec::from_iter(sources.hosts().chain(others.into_iter().flatten()));
    // Only a mirror, or a provider on this machine, may have an `http:` URL. Their clients turn
    // `https_only` off.
    let port = |uri: Uri| uri.port_u16().or((uri.scheme_str() == Some("http")).then_some(80));
    let from_urls = servers.iter().filter_map(|server| port(server.parse().ok()?));
    let common = [53, PORT].into_iter().chain(Proxy::try_from_env().map(|proxy| proxy.port()));
    common.filter(|_| !servers.is_empty()).chain(from_urls).collect()
}

/// Reads a secret that systemd has given the broker.
pub fn credential(name: &str) -> Result<String, String> {
    // The variable can be unset if systemd found no credential to pass. The read then fails as it
    // does for any missing credential, with the same advice.
    let folder = env::var_os("CREDENTIALS_DIRECTORY").unwrap_or_default();
    let text = fs::read_to_string(Path::new(&folder).join(name)).map_err(|error| {
        format!("cannot read the credential {name}: {error}; put it in /etc/credstore, and restart stillmade-broker")
    })?;
    Ok(text.trim_start_matches('\u{feff}').trim().into())
}

/// Returns the settings that each of the broker's HTTPS clients starts from.
///
/// rustls deprecates its `ring` backend because that backend has no post-quantum key exchange. The
/// broker already signs with `ring`, and any other backend would add a second cryptography library.
#[allow(deprecated, reason = "the broker already depends on ring")]
pub fn settings() -> ConfigBuilder<AgentScope> {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    Agent::config_builder()
        .https_only(true)
        .http_status_as_error(false)
        .tls_config(tls.build())
        .timeout_resolve(Some(ANSWER_TIMEOUT))
        .timeout_connect(Some(ANSWER_TIMEOUT))
}
