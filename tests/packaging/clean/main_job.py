from worker import SHARE, check, ctl, write


def run_the_main_job():
    """Leaves its receipt and the worker's key in the shared folder."""
    out = SHARE / "result"
    done = ctl("build", SHARE / "cjson", "--test", "--artifact=libcjson.so.1.7.18", "--out", out)
    assert done.returncode == 0 and "0 tests failed out of 19" in done.stderr
    check("stillmadectl", "receipt", "verify", out / "receipt.json", "--outputs", out)
    write(out, {"worker.pub": ctl("receipt", "key").stdout})
