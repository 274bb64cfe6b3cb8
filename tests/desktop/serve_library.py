"""In the guest: serves inih over HTTPS, and prints its address, until its input ends."""

import shutil
import sys
from pathlib import Path

from forge import Forge
from tls import over_https
from worker import replaced, restart

CONFIGURATION = Path("/etc/stillmade/worker.toml")

with over_https(Forge()) as forge:
    library = shutil.copytree("/var/tmp/libinih", forge.root / "inih")
    listed = f'\n[sources]\nhosts = ["{forge.host}"]\n'.encode()
    with replaced(CONFIGURATION, CONFIGURATION.read_bytes() + listed):
        restart()
        print(forge.url(library), flush=True)
        sys.stdin.read()
