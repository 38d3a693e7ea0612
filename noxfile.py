"""`nox` lints and tests. The other sessions run by name: `nox -l` lists them."""

import shutil
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_existing_virtualenvs = True

PROJECT = nox.project.load_toml("pyproject.toml")


def install(session, *groups):
    session.install("-e", ".", *nox.project.dependency_groups(PROJECT, *groups))


@nox.session
def lint(session):
    """Run ruff on everything, mypy --strict on the source, and two checkers on user code."""
    install(session, "lint")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy", "--strict", "src")
    session.run("mypy", "--strict", "tests/typing/usage.py")
    session.run("pyright", "--pythonpath", Path(session.bin, "python"))


@nox.session
def tests(session):
    """Run the tests."""
    install(session, "test")
    session.run("pytest", *session.posargs)


@nox.session(default=False)
def lowest(session):
    """Run the tests on the lowest version of each dependency that the package declares."""
    floors = [wanted.replace(">=", "==") for wanted in PROJECT["project"]["dependencies"]]
    install(session, "test")
    session.install(*floors)  # Afterwards, as the SDKs among the test tools ask for newer ones.
    session.run("pytest", *session.posargs)


@nox.session(default=False, python="3.15")
def newest(session):
    """Run the tests on the newest CPython."""
    install(session, "test")
    session.run("pytest", *session.posargs)


@nox.session(default=False)
def packaging(session):
    """Install from a wheel and from a git URL, with each extra and with none, and run it."""
    install(session, "test")
    session.install("uv")
    session.run("pytest", "tests/check_packaging.py", *session.posargs)


@nox.session(default=False)
def soak(session):
    """Churn streams for ten minutes (or `-- SECONDS`) to find leaks, then load the hub on Redis."""
    install(session, "test")
    session.run("python", "-W", "error", "-m", "tests.soak", *session.posargs)
    session.run("python", "-m", "tests.soak_hub")


@nox.session(default=False)
def fuzz(session):
    """Fuzz each parser for 30 seconds (or `-- SECONDS [TARGET ...]`)."""
    session.install("-e", ".", "atheris>=3")
    session.run("python", "-m", "tests.fuzz", *session.posargs)


@nox.session(default=False)
def docs(session):
    """Build the manual into site/, with warnings as errors."""
    install(session, "docs")
    session.run("mkdocs", "build", "--strict", env={"NO_MKDOCS_2_WARNING": "1"})


@nox.session(default=False)
def bench(session):
    """Time this package and its peers, side by side."""
    install(session, "bench")
    session.run("python", "-m", "tests.bench", *session.posargs)


@nox.session(default=False)
def real_model(session):
    """Check LLM replies against llama.cpp's server and a small model (2 GB on disk)."""
    folder = Path(session.virtualenv.location)
    server = shutil.which("llama-server") or folder / "llama.cpp" / "bin" / "llama-server"
    if not Path(server).exists():
        if not shutil.which("micromamba"):
            session.error("This needs llama-server on PATH, or micromamba to install it.")
        session.run(
            *("micromamba", "create", "--yes", "--prefix", folder / "llama.cpp"),
            *("--override-channels", "--channel", "conda-forge", "llama.cpp=*=cpu*"),
            external=True,
        )
    model = folder / "model" / "SmolLM2-135M-Instruct.gguf"
    if not model.exists():
        session.install("gguf>=0.19", "huggingface-hub>=1", "numpy>=2", "safetensors>=0.8")
        session.run("python", "tests/real_model/make_gguf.py", model)
    install(session, "test")
    env = {"LLAMA_SERVER": str(server), "LLAMA_MODEL": str(model)}
    session.run("pytest", "tests/real_model/check_llama_cpp.py", *session.posargs, env=env)
