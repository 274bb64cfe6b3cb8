"""Lists parsed settings, one to a line."""

import json
from pathlib import Path

inputs = json.loads(Path("/inputs/request.json").read_text())["inputs"]
lines = [
    f"{section}{inputs['separator']}{key}={value}"
    for section, keys in inputs["sections"].items()
    for key, value in keys.items()
]
outputs = {"count": len(lines), "listing": "\n".join(lines)}
Path("/work/result.json").write_text(json.dumps({"outputs": outputs}))
