import subprocess

from host import WAIT
from worker import call, let_go, result, start, until, verdict


def assert_an_upgrade_waits_for_a_job(*command):
    """Runs the upgrade's command beside a job, and returns that job's ID."""
    running = start(WAIT)
    with subprocess.Popen(command) as upgrade:
        until(lambda: call("GetStatus")["draining"])
        let_go()
    assert upgrade.returncode == 0
    assert verdict(result(running)) == ("succeeded", None)
    return running
