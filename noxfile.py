"""`nox` lints and tests. The other sessions run by name: `nox -l` lists them."""

import nox

nox.needs_version = ">=2025.2.9"
nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_existing_virtualenvs = True

PROJECT = nox.project.load_toml("pyproject.toml")


def install(session, *groups):
    session.install("-e", ".", *nox.project.dependency_groups(PROJECT, *groups))


@nox.session
def lint(session):
    """Run ruff on everything, and mypy --strict on the source."""
    install(session, "lint")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy", "--strict", "src")


@nox.session
def tests(session):
    """Run the tests."""
    install(session, "test")
    session.run("pytest", *session.posargs)


@nox.session(default=False)
def lowest(session):
    """Run the tests on the lowest version of each dependency that the package declares."""
    floors = [requirement.replace(">=", "==") for requirement in PROJECT["project"]["dependencies"]]
    session.install("-e", ".", *floors, *nox.project.dependency_groups(PROJECT, "test"))
    session.run("pytest", *session.posargs)


@nox.session(default=False)
def soak(session):
    """Churn streams for ten minutes (or `-- SECONDS`), and look for leaks."""
    install(session, "test")
    session.run("python", "-W", "error", "-m", "tests.soak", *session.posargs)


@nox.session(default=False)
def bench(session):
    """Time this package and its peers, side by side."""
    install(session, "bench")
    session.run("python", "-m", "tests.bench", *session.posargs)
