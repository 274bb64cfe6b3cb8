"""Parses a document with cJSON, and returns it as cJSON prints it."""

import ctypes
import json
from pathlib import Path
from typing import Any

cjson = ctypes.CDLL("/app/lib/libcjson.so")
cjson.cJSON_Parse.restype = ctypes.c_void_p
cjson.cJSON_Print.restype = ctypes.c_char_p


def format_document(document: str) -> dict[str, Any]:
    parsed = ctypes.c_void_p(cjson.cJSON_Parse(document.encode()))
    if not parsed:
        return {"error": {"code": "not-json", "message": "cJSON cannot parse the document"}}
    text, members = cjson.cJSON_Print(parsed).decode(), cjson.cJSON_GetArraySize(parsed)
    return {"outputs": {"text": text, "members": members}}


inputs = json.loads(Path("/inputs/request.json").read_bytes())["inputs"]
Path("/work/result.json").write_text(json.dumps(format_document(inputs["document"])))
