"""Turns a recipe into a signed release. docs/runtimes.md has both formats."""
