from worker import SHARE, SOAK, check, ctl, write


def run_the_main_job():
    """Leaves its receipt and the worker's key in the shared folder."""
    out = SHARE / "result"
    # cJSON's own tests take most of the time, and the core suite runs them.
    tests = "--test" if SOAK else "-DENABLE_CJSON_TEST=OFF"
    done = ctl("build", SHARE / "cjson", tests, "--artifact=libcjson.so.1.7.18", "--out", out)
    assert done.returncode == 0, done.stderr
    assert ("0 tests failed out of 19" in done.stderr) == SOAK
    check("stillmadectl", "receipt", "verify", out / "receipt.json", "--outputs", out)
    write(out, {"worker.pub": ctl("receipt", "key").stdout})
