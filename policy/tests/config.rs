//! Each setting at its bounds, and as the rest of the worker reads it.

#![cfg(test)]

use stillmade_policy::{
    COMPUTE, DECODE, INTERACTIVE,
    config::{Config, DefaultSlots, Prices, slots_for_machine},
    layout::ACCOUNTS,
};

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
        ("slots.'linux-native-offline/1' = {}", "32", "33"),
        ("slots = { 'linux-native-offline/1' = 8, 'linux-cmake-offline/1' = {} }", "24", "25"),
        ("sessions.yield_seconds = {}", "1", "0"),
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

/// `text` on a machine that `setup` has measured.
fn on_machine(text: &str, cores: u64, memory_mib: u64) -> Config {
    let sized = slots_for_machine(cores, memory_mib << 20);
    let lines = sized.iter().map(|(name, slots)| format!("slots.'{name}' = {slots}\n"));
    parse(text).with_default_slots(&DefaultSlots::parse(&String::from_iter(lines)).unwrap())
}

#[test]
fn the_default_slots_follow_the_scarcer_of_cores_and_memory() {
    for (cores, memory_mib, expected) in [
        (1, 1000, [1, 1, 1]),
        (4, 7800, [4, 2, 1]),
        (2, 64_000, [2, 4, 1]),
        (64, 3900, [2, 1, 1]),
        (16, 64_000, [12, 8, 4]),
    ] {
        let config = on_machine("", cores, memory_mib);
        assert_eq!([&COMPUTE, &INTERACTIVE, &DECODE].map(|it| config.slots(it)), expected);
    }
}

#[test]
fn roots_own_slots_hold_on_any_machine_and_the_defaults_never_exceed_the_accounts() {
    for (profile, slots) in [(&COMPUTE, 1), (&COMPUTE, 32), (&INTERACTIVE, 0), (&INTERACTIVE, 16)] {
        let config = on_machine(&format!("slots.'{}' = {slots}", profile.name), 256, 1 << 20);
        assert_eq!(config.slots(profile), slots);
        assert!(config.accounts_needed() <= ACCOUNTS, "{}", profile.name);
    }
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
