"""The rounds of the rows about building cJSON."""

from noop_rounds import ROOT
from timing import comparison, job, settle, timed_from_idle
from wire import Connection
from worker import SHARE, check, seal, statement

ROUNDS, REPEATS = 5, 5
# The guest has no compiler, so the peer borrows the runtime's through a plain chroot.
UNSANDBOXED = """root=$1; shift
mount -t tmpfs none $root/work; mount -t tmpfs none $root/tmp
mount --rbind /dev $root/dev; mount -t proc none $root/proc
cp -R /mnt/share/cjson $root/work/src; mount --bind /usr/share/stillmade $root/inputs
start=$(date +%s%N); chroot $root sh -ec "$*" >&2; echo $(($(date +%s%N) - start))"""


def measure():
    build = {"source": seal(SHARE / "cjson"), "test": True, "artifacts": ["libcjson.so.1.7.18"]}
    ours, repeats, peer, results = [], [], [], []

    def submit(**fields):
        results.append(job(connection, build={**build, **fields}))

    with Connection() as connection:
        for _ in range(1 + ROUNDS):
            ours.append(timed_from_idle(submit, cache="refresh"))
            script = "; ".join(map(" ".join, statement(results[-1])["predicate"]["commands"]))
            repeats += (timed_from_idle(submit) for _ in range(REPEATS))
            assert all(it["cachedFrom"] for it in results[-REPEATS:])
            settle()
            nanoseconds = check("unshare", "--mount", "sh", "-ec", UNSANDBOXED, "-", ROOT, script)
            peer.append(int(nanoseconds) / 1e6)
    yield comparison("build", ours[1:], peer[1:], 1.05)
    yield comparison("cached-build", repeats[REPEATS:], ours[1:], 0.02)
