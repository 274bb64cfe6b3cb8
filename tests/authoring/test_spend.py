"""The ledger, against a scripted provider that fails in every way."""

import json
import os
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from candidates import (
    author,
    causes,
    doctor_on_authoring,
    grant,
    library,
    library_files,
    missing,
    outcome,
    plan,
    resume,
    settle_all,
    spend,
    start,
    unfinished_baseline,
)
from forge import Forge, fetch
from provider import COST_MICROS, KEY, MODEL, REFUSAL, ending, inspect, propose, status
from tls import over_https
from wire import Connection, Refusal
from worker import (
    DATA,
    as_account,
    call,
    check,
    ctl,
    ctl_json,
    git,
    journal,
    main_pid,
    refusal,
    repository,
    restart,
    seal,
    until,
)

LOOK = inspect("tally.py")


def states(details):
    return [it["state"] for it in details["turns"]]


def total(scope, name=""):
    (found,) = [it for it in spend()["totals"] if (it["scope"], it["name"]) == (scope, name)]
    return found


def test_a_request_has_the_contracts_limits_and_reserves_its_worst_case(provider, tmp_path):
    def look_at_the_ledger(_):
        seen.extend(spend()["turns"][:1])
        return propose(plan(artifacts=[]))

    seen = []
    provider.reset(look_at_the_ledger, REFUSAL)
    details = author(library(tmp_path), grant=grant(" Zoë "))
    first = provider.heard[0]
    assert (first.path, first.headers["Authorization"]) == ("/v1/responses", f"Bearer {KEY}")
    assert set(first.body) == {
        "model",
        "store",
        "instructions",
        "input",
        "max_output_tokens",
        "text",
    }
    assert [first.body[it] for it in ("model", "store", "max_output_tokens")] == [
        MODEL,
        False,
        8192,
    ]
    assert_strict(first.body["text"]["format"]["schema"])

    (reserved,) = seen
    assert (reserved["state"], reserved["chargedMicros"]) == (
        "reserved",
        reserved["reservedMicros"],
    )
    assert reserved["reservedMicros"] >= len(first.raw) * 0.25 + 8192 * 2
    assert (states(details), causes(details)[-1]) == (["answered", "refused"], "model-refused")
    assert details["turns"][0]["tokens"] == {
        **{"input": 1000, "cached": 200, "cacheWrite": 0, "output": 500, "reasoning": 100}
    }
    assert total("account", "zoë")["chargedMicros"] == 2 * COST_MICROS
    told = journal(f"STILLMADE_TURN={reserved['turn']}")
    assert [it["STILLMADE_OUTCOME"] for it in told] == ["reserved", "answered"]
    assert "$0.00241" in check("stillmadectl", "author", "spend")
    with as_account("nobody"):
        assert ctl("author", "spend", user="nobody").returncode == 2


def assert_strict(schema):
    """OpenAI's rules for a strict schema."""
    assert not {"oneOf", "allOf", "not"} & schema.keys()
    if schema.get("type") == "object":
        assert schema["additionalProperties"] is False
        assert sorted(schema["required"]) == sorted(schema["properties"])
    inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", [])]
    for part in inner + [schema[it] for it in ["items"] if it in schema]:
        assert_strict(part)


def without_usage(it):
    it.answer(200, it.completion(propose(plan())) | {"usage": None})


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        pytest.param(status(500), "answered 500", id="500"),
        pytest.param(status(503), "answered 503", id="503"),
        pytest.param(lambda it: it.answer(200, it.completion(LOOK), 9), "not whole", id="cut body"),
        pytest.param(lambda _: None, "no reply came", id="hang-up"),
        pytest.param(without_usage, "no usage", id="missing usage"),
    ],
)
def test_an_unknown_dispatch_blocks_every_call_until_it_is_settled(
    provider, tmp_path, fault, reason
):
    provider.reset(fault, REFUSAL)
    details = author(library(tmp_path), grant=(paying := grant()))
    assert_blocked(provider, details, tmp_path, reason)
    turn = details["turns"][0]["turn"]
    assert ctl_json("author", "settle", turn, "--cost", "0.000007")[1]["turn"]["chargedMicros"] == 7
    assert "only an unknown one" in ctl("author", "settle", turn).stderr
    details = resume(details, grant=paying)
    assert (states(details), details["turnsLeft"]) == (["settled", "refused"], 7)
    assert details["chargedMicros"] == 7 + COST_MICROS


def assert_blocked(provider, details, folder, reason):
    (turn,) = details["turns"]
    assert (turn["state"], turn["expenseMicros"]) == ("unknown", None) and reason in turn["reason"]
    assert turn["chargedMicros"] == turn["reservedMicros"] and details["plan"] is None
    for blocked in (
        details,
        resume(details, grant=grant()),
        author(library(folder), grant=grant()),
    ):
        assert causes(blocked)[-1] == "turn-unsettled" and turn["turn"] in missing(blocked)
    assert len(provider.heard) == 1


def test_a_crash_in_mid_call_is_unknown_even_after_a_restore(provider, tmp_path):
    def crash(_):
        check("stillmadectl", "backup", tmp_path / "backup")
        os.kill(main_pid("broker"), signal.SIGKILL)

    provider.reset(crash)
    options = ["--account", "crash", "--max-spend", "1"]
    code, details = ctl_json("author", library(tmp_path), *options)
    assert (code, causes(details)) == (3, ["interrupted", "turn-unsettled"])
    assert_blocked(provider, details, tmp_path, "the broker stopped")
    assert not doctor_on_authoring()["ok"]
    settle_all()
    check("stillmadectl", "restore", "--keep-newer", tmp_path / "backup")
    assert states(outcome(details["candidate"]["candidate"])) == ["settled"]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (status(429), "provider-busy"),
        (status(429, "insufficient_quota"), "provider-quota"),
        (status(401), "key-refused"),
        (status(307, Location="/v1/elsewhere"), "provider-refused"),
    ],
)
def test_a_rejection_costs_nothing_and_is_not_sent_again(provider, tmp_path, fault, cause):
    provider.reset(fault)
    details = author(library(tmp_path), grant=grant())
    assert (causes(details), states(details), len(provider.heard)) == ([cause], ["rejected"], 1)
    assert (details["chargedMicros"], details["turnsLeft"]) == (0, 9)


def test_a_truncation_keeps_its_reservation_and_allows_one_revision(provider, tmp_path):
    provider.reset(ending(cut=True), LOOK, ending(cut=True), ending(cut=True), LOOK)
    details = author(library(tmp_path), grant=grant())
    assert states(details) == ["truncated", "answered", "truncated", "truncated"]
    assert causes(details) == ["reply-truncated"]
    cut = details["turns"][0]
    assert (cut["expenseMicros"], cut["chargedMicros"]) == (COST_MICROS, cut["reservedMicros"])
    asks_for_less = ["write less" in str(it.brief["notices"]) for it in provider.heard]
    assert asks_for_less == [False, True, False, True]


def test_only_the_providers_figures_count_and_only_its_model(provider, tmp_path):
    claim = json.dumps({"plan": plan(), "usage": {"input_tokens": 1}, "truncated": True})
    provider.reset(claim, lambda it: it.answer(200, it.completion(LOOK, model=f"{MODEL}-nano")))
    details = author(library(tmp_path), grant=grant())
    assert (details["chargedMicros"], details["plan"]) == (2 * COST_MICROS, None)
    assert causes(details) == ["model-substituted"] and f"{MODEL}-nano" in missing(details)


def test_32_requests_for_one_source_make_one_dispatch(provider, tmp_path):
    source, paying, release = library(tmp_path), grant(), threading.Event()
    provider.reset(lambda it: release.wait(120) and REFUSAL(it))

    def request(index):
        with suppress(Refusal):
            ids = {"requestId": f"{source}-{index % 16}"}
            reply = call("Author", **ids, source=source, provisions={"grant": paying})
            return reply["candidate"]["candidate"]

    with ThreadPoolExecutor(32) as pool:
        started = [it for it in pool.map(request, range(32)) if it]
    release.set()
    assert len(started) == 2 and started[0] == started[1]
    assert (states(outcome(started[0])), len(provider.heard)) == (["refused"], 1)


def test_32_candidates_under_one_grant_stay_within_it(provider, tmp_path):
    def slow_truncation(it):
        at_once.append(it)
        time.sleep(0.05)
        assert at_once.pop() is it and not at_once
        ending(cut=True)(it)

    at_once, paying, folder = [], grant(micros=100_000), tmp_path / "many"
    folder.mkdir()
    # The worker cannot tell which of two projects to build, so no candidate waits for a build.
    source, sources = repository(folder, {f"{it}/CMakeLists.txt": "project(a)" for it in "ab"}), []
    for index in range(32):
        (source / "a/CMakeLists.txt").write_text(f"project(a) # {paying} {index}")
        git(source, "commit", "--quiet", "--all", "--message", "Change the fixture")
        sources.append(seal(source))
    provider.reset(*[slow_truncation] * 64)
    with ThreadPoolExecutor(32) as pool:
        ended = list(pool.map(lambda source: author(source, grant=paying), sources))
    turns = [turn for it in ended for turn in it["turns"]]
    charged = sum(it["chargedMicros"] for it in turns)
    assert 100_000 - 2 * turns[0]["reservedMicros"] < charged <= 100_000
    assert len(provider.heard) == len(turns)
    assert {causes(it)[-1] for it in ended} <= {"grant-limit", "reply-truncated"}


def test_a_grant_is_needed_and_is_checked_before_each_turn(provider, tmp_path):
    def revoke(_):
        call("RevokeAuthoringGrant", grant=paying)
        return LOOK

    source, paying = library(tmp_path), grant()
    assert refusal(start, source).parameters["cause"] == "grant-missing"
    assert "--max-spend" in ctl("author", source).stderr
    provider.reset(revoke)
    assert causes(author(source, grant=paying)) == ["grant-revoked"]
    assert refusal(start, source, grant=paying).parameters["cause"] == "grant-revoked"
    assert causes(author(source, grant=grant(micros=16_384))) == ["grant-limit"]
    assert len(provider.heard) == 1


def test_nine_turns_outlast_every_other_name(provider, use, tmp_path):
    with over_https(Forge()) as forge:
        use(f'[sources]\nhosts = ["{forge.host}"]', api="chat-completions")
        folder = forge.new(library_files(), "owner/tally")
        (forge.root / "Owner").mkdir()
        (forge.root / "Owner/Tally.git").symlink_to(folder)
        fetched = lambda url: fetch(url)["fetched"]["sealed"]["source"]  # noqa: E731
        from_folder, from_url = seal(folder), fetched(forge.url(folder))
        (folder / "later").touch()
        git(folder, "add", "later")
        git(folder, "commit", "--quiet", "--message", "Change the fixture")
        respelt = fetched(f"HTTPS://{forge.host.upper()}//%4Fwner/Tally.git/")

    provider.reset(LOOK, LOOK, REFUSAL, LOOK, REFUSAL, *[LOOK] * 5, REFUSAL)
    for source, account, left in [
        (from_folder, "Nine", 6),
        (from_url, " nine", 4),
        (respelt, "NINE", 0),
    ]:
        details = author(source, grant=grant(account))
        assert details["turnsLeft"] == left
    assert causes(details) == ["turns-exhausted"] and len(provider.heard) == 9
    call("DeleteCandidate", candidate=details["candidate"]["candidate"])
    assert states(author(respelt, grant=grant("another"))) == ["answered", "refused"]
    check("stillmadectl", "gc", "--keep-results", "0")
    assert causes(author(seal(folder), grant=grant("nine"))) == ["turns-exhausted"]
    chat = provider.heard[0]
    assert (chat.path, chat.body["max_tokens"]) == ("/v1/chat/completions", 8192)


def test_limits_hold_across_models(provider, use, tmp_path):
    use()
    source = library(tmp_path)
    provider.reset(*[ending(cut=True)] * 2, REFUSAL)
    used = author(source, grant=grant("limited"))["chargedMicros"]
    # Each leaves less than a turn's worst case to those who have spent, and enough to others.
    near = {f"{it}_limit_usd": (used + 10_000) / 1e6 for it in ("source", "account")}
    everyone = (total("global")["chargedMicros"] + COST_MICROS + 30_000) / 1e6
    use(model="successor", global_limit_usd=everyone, timeout_seconds=1, **near)
    assert causes(author(library(tmp_path), grant=grant("limited"))) == ["account-limit"]
    assert causes(author(source, grant=grant())) == ["source-limit"]
    assert causes(author(library(tmp_path), grant=grant())) == ["model-refused"]
    assert provider.heard[-1].body["model"] == "successor"

    provider.reset(lambda _: time.sleep(3))
    assert_blocked(provider, author(library(tmp_path), grant=grant()), tmp_path, "timeout")
    settle_all()
    assert causes(author(library(tmp_path), grant=grant())) == ["global-limit"]
    assert total("global")["chargedMicros"] <= total("global")["limitMicros"]


def test_root_must_name_a_model_and_is_told_if_it_is_shut_down(provider, use, tmp_path):
    source, advice = library(tmp_path), "gpt-5-mini is listed as shut down on 2026-12-11; set model"
    shipped = dict.fromkeys(["model", "input_usd_per_million", "output_usd_per_million"])
    use(enabled=None, **shipped)
    refused = refusal(start, source, grant=grant()).parameters
    assert refused["cause"] == "authoring-off" and "model" in doctor_on_authoring()["detail"]
    assert causes(author(source, plan=plan())) == ["gate-lacking"]

    use(**shipped)
    refused = refusal(start, source, grant=grant()).parameters
    assert refused["cause"] == "model-missing" and "set model" in refused["reason"]
    assert not doctor_on_authoring()["ok"] and provider.heard == []

    use(**shipped | {"model": "gpt-5-mini"})
    provider.reset(status(404, "model_not_found"))
    details = author(source, grant=grant())
    assert causes(details) == ["model-shut-down"] and advice in missing(details)
    assert [it.body["model"] for it in provider.heard] == ["gpt-5-mini"]


def test_a_provider_that_is_down_or_a_key_that_is_absent_costs_nothing(provider, use, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        use(endpoint=f"http://127.0.0.1:{closed.getsockname()[1]}/v1")
        details = author(library(tmp_path), grant=grant())
    assert (causes(details), states(details)) == (["provider-unreachable"], ["rejected"])
    use(credential="stillmade.absent")
    assert "/etc/credstore" in refusal(start, library(tmp_path), grant=grant()).parameters["reason"]


def test_stopping_waits_for_the_turn_and_keeps_its_reply(provider, tmp_path):
    def stop_meanwhile(_):
        until(lambda: started)
        stopping.send("StopCandidate", {"candidate": started[0]})
        until(stopping.has_been_read)
        return propose(plan())

    started = []
    provider.reset(stop_meanwhile)
    with Connection() as stopping:
        started.append(start(library(tmp_path), grant=grant()))
        details = stopping.receive()["parameters"]
    assert (causes(details), states(details)) == (["stopped"], ["answered"])
    assert causes(resume(details)) == ["gate-lacking"]


def test_setup_neither_restarts_nor_drains_the_worker_during_a_turn(provider, tmp_path):
    settings, said = Path("/etc/stillmade/worker.toml"), []
    original = settings.read_text()

    def set_up_meanwhile(_):
        settings.write_text(f'{original}\n[slots]\n"linux-native-offline/1" = 7\n')
        said.append(ctl("setup").stderr)
        return propose(plan())

    provider.reset(set_up_meanwhile)
    try:
        details = author(library(tmp_path), grant=grant(), baseline=unfinished_baseline())
        assert "new slots apply after" in said[0]
        assert (causes(details), states(details)) == (["gate-lacking"], ["answered"])
    finally:
        settings.write_text(original)
        (DATA / "default-slots.toml").unlink(missing_ok=True)
        restart()


def test_a_drain_waits_for_the_turn_and_its_plan_outlasts_the_restart(provider, tmp_path):
    def drain_meanwhile(_):
        assert ctl_json("drain", "--timeout", "0") == (1, {"remaining": 1, "unsaved": None})
        return propose(plan())

    provider.reset(drain_meanwhile)
    candidate = start(library(tmp_path), grant=grant(), baseline=unfinished_baseline())
    assert causes(outcome(candidate, "waiting")) == ["worker-busy"]
    assert ctl_json("drain") == (0, {"remaining": 0, "unsaved": None})
    refused = author(library(tmp_path), grant=grant())
    assert (causes(refused), refused["turns"]) == (["worker-busy"], [])
    restart()
    details = outcome(candidate)
    assert (causes(details), states(details)) == (["gate-lacking"], ["answered"])
