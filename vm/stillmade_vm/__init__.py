"""Builds and boots a Debian guest in which the worker can run. See docs/vm.md."""

from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
