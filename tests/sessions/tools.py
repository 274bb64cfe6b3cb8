"""What the sessions suite needs on the host: a browser, its driver, a TLS proxy and a runtime."""

import sys
from pathlib import Path

from rig import prepare
from stillmade_vm import cache, desktop, host, images

REQUIREMENTS = Path(__file__).with_name("requirements.txt")


def gather():
    """Returns a folder with the Python packages, and with nginx below it."""

    def build(folder):
        pip = (sys.executable, "-m", "pip", "install", "--quiet", "--target", folder)
        prepare(*pip, "--requirement", REQUIREMENTS)
        # Installing it would also start it, on port 80.
        prepare(
            "sh", "-ec", 'cd "$1"; apt-get download nginx; dpkg -x nginx_*.deb nginx', "-", folder
        )

    host.require({"chromium": "chromium", "fonts-dejavu-core": "/usr/share/fonts/truetype/dejavu"})
    images.runtime(desktop.RUNTIME)
    return cache.entry("session-tools", [REQUIREMENTS, sys.version], "fetching Playwright", build)
