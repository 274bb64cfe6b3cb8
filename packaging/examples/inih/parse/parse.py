"""Compiles inih, and calls its parser on the input."""

import ctypes
import json
import subprocess
from pathlib import Path

Handler = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_char_p
)


def load_inih() -> ctypes.CDLL:
    # By default inih cuts a line at 200 bytes. An input has at most 1 MiB.
    long_lines = ["-DINI_USE_STACK=0", "-DINI_ALLOW_REALLOC=1", "-DINI_MAX_LINE=1048576"]
    subprocess.run(
        ["cc", "-shared", "-fPIC", *long_lines, "/app/ini.c", "-o", "ini.so"], check=True
    )
    return ctypes.CDLL("./ini.so")


def parse(document: str) -> dict[str, object]:
    sections: dict[str, dict[str, str]] = {}

    def keep(_user: object, section: bytes, key: bytes, value: bytes) -> int:
        keys = sections.setdefault(section.decode(errors="replace"), {})
        name, text = key.decode(), value.decode()
        # inih reports each line of a long value under the same key.
        keys[name] = f"{keys[name]}\n{text}" if name in keys else text
        return 1

    line = load_inih().ini_parse_string(document.encode(), Handler(keep), None)
    if line:
        message = f"line {line} is not a [section], a key = value or a comment"
        return {"error": {"code": "syntax", "message": message}}
    return {"outputs": {"sections": sections}}


request = json.loads(Path("/inputs/request.json").read_text())
Path("/work/result.json").write_text(json.dumps(parse(request["inputs"]["document"])))
