"""`setup` sizes the default slots. The machine's memory is a fixture."""

import os

import pytest

from host import WAIT
from worker import COMPUTE, DATA, call, check, restart, start

INTERACTIVE = "linux-native-interactive-offline/1"


@pytest.fixture
def set_up_with(tmp_path):
    def set_up(gib):
        (tmp_path / "meminfo").write_text(f"MemTotal: {gib << 20} kB\n")
        script = 'mount --bind "$1" /proc/meminfo; taskset --cpu-list "$2" stillmadectl setup 2>&1'
        one_core = min(os.sched_getaffinity(0))
        return check("unshare", "--mount", "sh", "-ec", script, "-", tmp_path / "meminfo", one_core)

    yield set_up
    (DATA / "default-slots.toml").unlink()
    (DATA / "default-mirrors.toml").unlink()
    restart()


def slots():
    by_name = {it["name"]: it["slots"] for it in call("Describe")["profiles"]}
    return by_name[COMPUTE], by_name[INTERACTIVE]


def test_setup_sizes_the_slots_that_the_admin_has_not_set(configure, set_up_with):
    configure(f'slots = {{ "{COMPUTE}" = 3 }}')
    set_up_with(gib=16)
    assert slots() == (3, 2)

    job = start(WAIT)
    assert "new slots apply after" in set_up_with(gib=2)
    assert (slots(), call("GetJob", execution=job)["job"]["state"]) == ((3, 2), "running")
    call("Cancel", execution=job)
    restart()
    assert slots() == (3, 1)
