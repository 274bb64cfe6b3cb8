"""The ways in which real providers differ. Each is a fixture of a documented or reported reply."""

import json

import pytest

from candidates import author, causes, doctor_on_authoring, grant, library, missing
from provider import COST_MICROS, KEY, MODEL, REFUSAL, inspect

LOOK = inspect("tally.py")


def first_turn(provider, folder, *steps):
    """The turn in which the model asks for a file. Its request must have been understood."""
    provider.reset(*steps, REFUSAL)
    details = author(library(folder), grant=grant())
    assert causes(details) == ["model-refused"], missing(details)
    assert "count_words" in json.dumps(provider.heard[-1].brief["inspected"])
    return details["turns"][0]


def with_usage(**usage):
    return lambda it: it.answer(200, it.completion(LOOK) | {"usage": usage})


def test_commentary_before_the_answer_is_no_part_of_it(provider, tmp_path):
    def think_aloud(it):
        body = it.completion(LOOK)
        aside = json.dumps({"reply": inspect("CMakeLists.txt")})
        part = {"type": "output_text", "text": aside}
        body["output"][-1]["phase"] = "final_answer"
        body["output"].insert(1, {"type": "message", "phase": "commentary", "content": [part]})
        it.answer(200, body)

    assert first_turn(provider, tmp_path, think_aloud)["expenseMicros"] == COST_MICROS


def test_a_cache_write_costs_a_quarter_more_than_input(provider, tmp_path):
    written = {"cache_write_tokens": 800}
    step = with_usage(input_tokens=1000, input_tokens_details=written, output_tokens=10)
    assert first_turn(provider, tmp_path, step)["expenseMicros"] == 50 + 250 + 20


def test_gemini_and_ollama_get_only_fields_that_they_take(provider, use, tmp_path):
    use(api="chat-completions")
    first_turn(provider, tmp_path, LOOK)
    body = provider.heard[0].body
    assert set(body) == {"model", "messages", "max_tokens", "response_format"}
    assert body["max_tokens"] == 8192


def test_openai_behind_another_address_is_asked_again_in_its_own_dialect(provider, use, tmp_path):
    def refuse(it):
        message = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
        it.answer(400, {"error": {"message": message}})

    use(api="chat-completions")
    assert first_turn(provider, tmp_path, refuse, LOOK)["expenseMicros"] == COST_MICROS
    again = provider.heard[1].body
    assert (again["max_completion_tokens"], again["store"]) == (8192, False)
    assert "max_tokens" not in again

    provider.reset(refuse, refuse)
    assert causes(author(library(tmp_path), grant=grant())) == ["provider-refused"]
    assert len(provider.heard) == 2


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (400, [{"error": {"code": 400, "message": "the real reason"}}], "provider-refused"),
        (400, {"code": "invalid-argument", "error": "the real reason"}, "provider-refused"),
        (402, {"error": {"code": 402, "message": "the real reason"}}, "provider-quota"),
    ],
    ids=["Gemini", "xAI", "OpenRouter"],
)
def test_a_refusal_is_quoted_whatever_its_form(provider, use, tmp_path, status, body, cause):
    use(api="chat-completions")
    provider.reset(lambda it: it.answer(status, body))
    details = author(library(tmp_path), grant=grant())
    assert causes(details) == [cause] and "the real reason" in missing(details)


@pytest.mark.parametrize(
    ("visible", "more"),
    [
        (20, {"total_tokens": 1500, "completion_tokens_details": {"reasoning_tokens": 480}}),
        (400, {"total_tokens": 1500, "completion_tokens_details": {"reasoning_tokens": 100}}),
        (20, {"total_tokens": 1500}),
        (500, {"total_tokens": 1500, "completion_tokens_details": {"reasoning_tokens": 100}}),
    ],
    ids=["xAI", "xAI with little reasoning", "Gemini", "OpenAI"],
)
def test_reasoning_is_paid_for_once_wherever_it_is_counted(provider, use, tmp_path, visible, more):
    use(api="chat-completions")
    step = with_usage(prompt_tokens=1000, completion_tokens=visible, **more)
    turn = first_turn(provider, tmp_path, step)
    assert (turn["state"], turn["tokens"]["output"]) == ("answered", 500)
    assert turn["expenseMicros"] == 250 + 1000


def test_openrouters_prefix_makes_no_other_model(provider, use, tmp_path):
    use(api="chat-completions")
    name = f"vendor/{MODEL}"
    turn = first_turn(
        provider, tmp_path, lambda it: it.answer(200, it.completion(LOOK, model=name))
    )
    assert turn["answeredBy"] == name


def test_anthropic_is_shown_the_schema_and_may_fence_its_reply(provider, use, tmp_path):
    use(api="chat-completions")
    first_turn(provider, tmp_path, f"I will read it.\n```json\n{json.dumps({'reply': LOOK})}\n```")
    body = provider.heard[0].body
    shown = json.loads(body["messages"][0]["content"].splitlines()[-1])
    assert shown == body["response_format"]["json_schema"]["schema"]
    provider.key_header = ("x-api-key", KEY)
    assert doctor_on_authoring()["ok"]
