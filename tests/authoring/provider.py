"""A fixture: a scripted model provider on loopback. No model is behind it."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-fixture-7c1e5b90a3"
MODEL = "fixture-model"
USAGE = {"input": 1000, "cached": 200, "output": 500, "reasoning": 100}
# At the prices below: 800 at 0.25, 200 at 0.025, and 500 at 2.
COST_MICROS = 1205
PRICES = {
    "input_usd_per_million": 0.25,
    "cached_input_usd_per_million": 0.025,
    "output_usd_per_million": 2,
}


class Provider(ThreadingHTTPServer):
    """Each request takes the next of `script`: a reply, or a function of the exchange."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Exchange)
        self.endpoint = f"http://127.0.0.1:{self.server_port}/v1"
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reset(self, *script):
        self.script, self.heard, self.errors = list(script), [], []
        self.key_header = ("Authorization", f"Bearer {KEY}")

    def handle_error(self, *_):
        """The broker hangs up at its time limit."""


class Exchange(BaseHTTPRequestHandler):
    def do_POST(self):
        self.raw = self.rfile.read(int(self.headers["Content-Length"]))
        self.body, self.is_chat = json.loads(self.raw), self.path.endswith("/chat/completions")
        text = self.body["messages"][1]["content"] if self.is_chat else self.body["input"]
        self.brief = json.loads(text)
        self.server.heard.append(self)
        try:
            step = self.server.script.pop(0)
            reply = step(self) if callable(step) else step
        except (AssertionError, LookupError) as error:
            self.server.errors.append(error)
            return self.answer(400, {"error": {"message": f"the script failed: {error!r}"}})
        if reply is not None:
            self.answer(200, self.completion(reply))

    def do_GET(self):
        name, value = self.server.key_header
        is_known = self.headers[name] == value
        self.answer(200 if is_known else 401, {"id": MODEL})

    def completion(self, reply, *, cut=False, refusal=None, model=None):
        text = reply if isinstance(reply, str) else json.dumps({"reply": reply})
        first, second = ("prompt", "completion") if self.is_chat else ("input", "output")
        usage = {
            f"{first}_tokens": USAGE["input"],
            f"{first}_tokens_details": {"cached_tokens": USAGE["cached"]},
            f"{second}_tokens": USAGE["output"],
            f"{second}_tokens_details": {"reasoning_tokens": USAGE["reasoning"]},
        }
        body = {"model": model or f"{self.body['model']}-2026-01-01", "usage": usage}
        if self.is_chat:
            message = {"content": text, "refusal": refusal}
            ending = "length" if cut else "stop"
            return body | {"choices": [{"message": message, "finish_reason": ending}]}
        part = {"type": "output_text", "text": text}
        part = {"type": "refusal", "refusal": refusal} if refusal else part
        return body | {
            "status": "incomplete" if cut else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "output": [{"type": "reasoning"}, {"type": "message", "content": [part]}],
        }

    def answer(self, status, body, short_by=0, **headers):
        content = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content[: len(content) - short_by])

    def log_message(self, *_):
        pass


def ending(**how):
    return lambda it: it.answer(200, it.completion("", **how))


REFUSAL = ending(refusal="I will not")


def status(code, kind="fixture", **headers):
    return lambda it: it.answer(code, {"error": {"type": kind, "message": "no"}}, **headers)


def inspect(*paths):
    return {"inspect": [{"path": path, "firstLine": None, "lastLine": None} for path in paths]}


def propose(plan):
    """As a strict schema makes a model send it."""
    values = plan.get("testInput", {}).items()
    sent = plan | {"testInput": [{"port": port, "json": json.dumps(it)} for port, it in values]}
    return {"plan": {key: it for key, it in sent.items() if key != "formatVersion"}}


def after(evidence, reply):
    """Sends the reply only if the faults that the model is shown have this text."""

    def step(exchange):
        shown = "\n".join(f"{it['cause']}: {it['detail']}" for it in exchange.brief["faults"])
        assert evidence in shown, shown
        return reply

    return step
