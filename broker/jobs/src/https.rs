//! The broker's way out, which runtime downloads and the Git proxy share.

use std::{sync::Arc, time::Duration};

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

/// The TCP ports that the configured hosts can need, also for a long DNS answer, a redirect and a proxy.
pub fn ports(config: &Config) -> Vec<u16> {
    let hosts: Vec<_> =
        config.runtimes.source().into_iter().chain(config.sources.hosts()).collect();
    let own = hosts.iter().filter_map(|host| host.parse::<Uri>().ok()?.port_u16());
    let common = [53, PORT].into_iter().chain(Proxy::try_from_env().map(|proxy| proxy.port()));
    common.filter(|_| !hosts.is_empty()).chain(own).collect()
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is in the broker already")]
pub(crate) fn settings() -> ConfigBuilder<AgentScope> {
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
