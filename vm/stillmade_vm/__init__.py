"""Builds and boots a Debian guest that can host the worker. See docs/vm.md."""

from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
