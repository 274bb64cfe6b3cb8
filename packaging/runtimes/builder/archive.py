"""Where Debian's packages come from."""

import os
import shutil

from .steps import KEYRING, ask


def sources(suite: str) -> list[str]:
    main = _mirror("STILLMADE_DEBIAN_MIRROR", "Debian", "debian")
    security = _mirror("STILLMADE_DEBIAN_SECURITY_MIRROR", "Debian-Security", "debian-security")
    places = ((main, suite), (main, f"{suite}-updates"), (security, f"{suite}-security"))
    return [f"deb [signed-by={KEYRING}] {mirror} {name} main" for mirror, name in places]


def _mirror(variable: str, label: str, folder: str) -> str:
    if chosen := os.environ.get(variable):
        return chosen
    query = ("apt-get", "indextargets", "--format", "$(REPO_URI)", f"Label: {label}")
    known = ask(*query).decode().split() if shutil.which("apt-get") else []
    # Cloud images name a list of mirrors, by a scheme that only the host's own apt has set up.
    direct = (address for address in known if address.startswith(("http://", "https://")))
    return next(direct, f"http://deb.debian.org/{folder}")
