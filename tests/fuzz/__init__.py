"""Coverage-guided fuzzing of what this package parses: `nox -s fuzz`."""
