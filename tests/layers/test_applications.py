"""Real applications, from Debian's source packages, build with default settings and then run."""

import json

import pytest

from builds import run_built
from worker import SHARE, ctl

# Graphviz's install leaves it to the user to list the plug-ins, and /app is read-only.
DRAWS_A_GRAPH = """cp -R /app/lib/graphviz . && export GVBINDIR=/work/graphviz && dot -c
echo 'digraph { a -> b }' | dot -Tsvg"""
PAINTS = "mtpaint --cmd -file/new w=30 h=20 -file/as=a.png f=PNG && file a.png"
APPLICATIONS = {
    "qrencode": ("qrencode -o a.png hello && file a.png", "PNG image data"),
    "yamllint": ("echo 'a:  1' | yamllint - || true", "too many spaces after colon"),
    "mtpaint": (PAINTS, "PNG image data, 30 x 20"),
    "graphviz": (DRAWS_A_GRAPH, "<title>a&#45;&gt;b</title>"),
    "bino": ("QT_QPA_PLATFORM=offscreen bino --help", "3D video player"),
}


@pytest.mark.soak
@pytest.mark.parametrize("name", APPLICATIONS)
def test_it_builds_and_runs(name):
    done = ctl("--json", "build", SHARE / name, "--install", timeout=3600)
    assert done.returncode == 0, done.stderr[-4000:]
    ended = json.loads(done.stdout)
    print(f"{len(ended['rounds'])} rounds", ended["report"]["probeReasons"])
    script, expected = APPLICATIONS[name]
    assert expected in run_built(ended, "sh", "-c", script)
