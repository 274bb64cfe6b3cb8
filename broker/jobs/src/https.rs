//! The HTTPS settings that runtime downloads, the Git proxy and the model provider share.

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
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

/// Lists the TCP ports that the broker may need to reach the configured hosts. The list includes
/// the ports for a long DNS answer, a redirect and an HTTP proxy.
pub fn ports(config: &Config) -> Vec<u16> {
    let provider = config.authoring.enabled.then(|| config.authoring.endpoint());
    let hosts: Vec<_> = config
        .runtimes
        .source()
        .into_iter()
        .chain(config.sources.hosts())
        .chain(provider)
        .collect();
    let port = |uri: Uri| uri.port_u16().or((uri.scheme_str() == Some("http")).then_some(80));
    let own = hosts.iter().filter_map(|host| port(host.parse().ok()?));
    let common = [53, PORT].into_iter().chain(Proxy::try_from_env().map(|proxy| proxy.port()));
    common.filter(|_| !hosts.is_empty()).chain(own).collect()
}

/// Reads a secret that systemd has given the broker.
pub fn credential(name: &str) -> Result<String, String> {
    let folder = env::var_os("CREDENTIALS_DIRECTORY").unwrap_or_default();
    let text = fs::read_to_string(Path::new(&folder).join(name)).map_err(|error| {
        format!("cannot read the credential {name}: {error}; put it in /etc/credstore, and restart stillmade-broker")
    })?;
    Ok(text.trim_start_matches('\u{feff}').trim().into())
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is in the broker already")]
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
