"""The generic adapter, which runs a graphical application as its manifest describes.

Usage: main.py COMMAND…
"""

import sys

# The worker puts native_adapter.py beside the package's own files.
sys.path.append("/app")

from errors import AdapterError  # noqa: E402
from manifest import read_manifest  # noqa: E402
from session import Session, log  # noqa: E402

if __name__ == "__main__":
    try:
        sys.exit(Session(read_manifest(sys.argv[1:])).run())
    except AdapterError as error:
        log(error)
        sys.exit(1)
