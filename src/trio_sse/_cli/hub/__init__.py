"""The hub as a program.

Only `tokens`, `metrics` and `routes` need the `hub` extra. The commands import them when they run,
so that every other command starts without it.
"""
