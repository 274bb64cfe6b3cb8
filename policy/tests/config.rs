//! Each setting at its bounds, and as the rest of the worker reads it.

#![cfg(test)]

use stillmade_policy::config::{Config, Prices};

fn parse(text: &str) -> Config {
    Config::parse(text).unwrap()
}

#[test]
fn a_bound_is_allowed_and_the_next_value_is_not() {
    let priced =
        "authoring = { input_usd_per_million = 1, output_usd_per_million = 1, model = '{}' }";
    let [longest, too_long] = [256, 257].map(|length| "m".repeat(length));
    for (form, good, bad) in [
        ("format_version = {}", "1", "0"),
        ("slots.'linux-native-offline/1' = {}", "16", "17"),
        ("slots = { 'linux-native-offline/1' = 8, 'linux-cmake-offline/1' = {} }", "8", "9"),
        ("slots.'linux-native-{}offline/1' = 0", "render-", ""),
        ("budget.cpu_percent = {}", "150", "149"),
        ("budget.memory_mib = {}", "1536", "1535"),
        ("authoring.native_output_tokens = {}", "262144", "262145"),
        ("authoring.browser_output_tokens = {}", "262144", "262145"),
        ("authoring.endpoint = 'http://{}/v1'", "localhost:8", "localhost.example"),
        ("authoring.endpoint = 'http://{}/v1'", "[::1]:8", "192.0.2.1"),
        ("authoring.endpoint = '{}://127.0.0.1'", "http", "ftp"),
        ("authoring.endpoint = 'https://{}/v1'", "a", ""),
        (priced, &longest, &too_long),
        (priced, "a-b", "a b"),
        ("authoring = { model = '{}', input_usd_per_million = 1 }", "gpt-5-mini", "other"),
        ("authoring.credential = 'stillmade.{}'", "a", "a/b"),
        ("sources.hosts = ['{}']", "a-1.example:8443", ":8443"),
        ("sources.hosts = ['{}']", "a", "A"),
        ("sources.public = [{ host = '{}', credential = 'stillmade.a' }]", "github.com", "a"),
        ("sources.hosts = ['a:{}']", "65535", "65536"),
        ("sessions.public_url = 'https://{}/a'", "a", ""),
    ] {
        let verdicts = [good, bad].map(|it| Config::parse(&form.replace("{}", it)).is_ok());
        assert_eq!(verdicts, [true, false], "{form}");
    }
}

#[test]
fn the_model_is_reached_and_priced_as_configured() {
    let shipped = parse("").authoring;
    assert_eq!((shipped.is_openai(), shipped.is_loopback()), (true, false));
    assert_eq!(shipped.credential(), Some("stillmade.model-key"));
    assert_eq!((shipped.timeout_seconds(), shipped.source_bytes()), (600, 262_144));
    let contract = parse("authoring.model = 'gpt-5-mini'").authoring;
    assert_eq!(contract.shut_down_on(), Some("2026-12-11"));
    assert_eq!(contract.prices().cache_write, 312_500);
    let own = parse(
        "[authoring]\nendpoint = 'http://127.0.0.1:8/v1/'\nmodel = 'own'\ncredential = ''\n\
         input_usd_per_million = 0.5\noutput_usd_per_million = 2\ncache_write_usd_per_million = 1",
    )
    .authoring;
    assert_eq!((own.is_openai(), own.credential(), own.shut_down_on()), (false, None, None));
    assert_eq!(own.endpoint(), "http://127.0.0.1:8/v1");
    let [input, cached_input, cache_write, output] = [500_000, 500_000, 1_000_000, 2_000_000];
    assert_eq!(own.prices(), Prices { input, cached_input, cache_write, output });
}

#[test]
fn addresses_lose_only_their_default_port_and_their_last_slash() {
    let config = parse(
        "runtimes.source = 'https://a.example/r/'\n[sources]\nhosts = ['a.example:443', 'b:8443']\n\
         private = [{ prefix = 'https://b:8443/team/', credential = 'stillmade.b' }]",
    );
    assert_eq!(config.runtimes.source(), Some("https://a.example/r"));
    assert_eq!(Vec::from_iter(config.sources.hosts()), ["a.example", "b:8443"]);
    let private = &config.sources.private[0];
    assert_eq!((private.prefix(), private.credential()), ("https://b:8443/team", "stillmade.b"));
    assert_eq!((config.sources.daily_mib, config.sessions.idle_seconds()), (262_144, 1800));
}
