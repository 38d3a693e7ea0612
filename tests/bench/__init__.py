"""Benchmarks: `nox -s bench`, or `nox -s bench -- SUITE...`. See docs/benchmarks.md."""
