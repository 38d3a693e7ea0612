"""Installs the package as its users do, and runs it: `nox -s packaging`.

The git URL gives the last commit, and the wheel gives the working tree.
"""

import os
import re
import shlex
import subprocess

import httpx
import pytest

from tests.server.conftest import running
from tests.support import ROOT, program


def run(*command, **options):
    return subprocess.run(command, text=True, capture_output=True, timeout=100, **options)


def must_run(*command):
    result = run(*command)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    must_run(program("uv"), "build", "--out-dir", folder, ROOT)  # The wheel comes from the sdist.
    return {"wheel": next(folder.glob("*.whl")).as_uri(), "git": f"git+{ROOT.as_uri()}"}


def check_the_hub(command, *options):
    environment = {name: value for name, value in os.environ.items() if name != "TRIO_SSE_SECRET"}
    start = [command, "hub", "--port=0", *options]
    with subprocess.Popen(start, stdout=subprocess.PIPE, text=True, env=environment) as hub:
        try:
            advice = next(line for line in hub.stdout if "curl -N" in line)
            *_, header, url = shlex.split(advice)
            with httpx.Client(headers=[header.split(": ")]) as client:
                id = client.post(url, content="Hello").raise_for_status().text.strip()
                with client.stream("GET", url) as response:
                    assert next(response.iter_bytes()) == f"id: {id}\ndata: Hello\n\n".encode()
        finally:
            hub.terminate()
    assert hub.returncode == 0


@pytest.mark.parametrize("extras", ["", "hub", "redis", "hub,redis"])
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installing(source, extras, sources, tmp_path):
    python, command = tmp_path / "env/bin/python", tmp_path / "env/bin/trio-sse"
    requirement = f"trio-sse{f'[{extras}]' if extras else ''} @ {sources[source]}"
    must_run(program("uv"), "venv", "--no-project", tmp_path / "env")
    must_run(program("uv"), "pip", "install", "--python", python, requirement)

    assert "saw the connection close" in must_run(command, "demo")
    must_run(python, "-c", "import trio_sse.llm, trio_sse.testing")
    assert list(tmp_path.glob("env/lib/*/site-packages/trio_sse/py.typed"))
    if "hub" in extras:
        check_the_hub(command)
    with running(tmp_path, "redis") as redis:
        if extras == "hub,redis":
            check_the_hub(command, "--redis", redis.url)
        else:
            (complaint,) = run(command, "hub", "--redis", redis.url).stderr.splitlines()
            assert set(re.findall(r"`(\w+)` extra", complaint)) == {"hub", "redis"} - {extras}
        opening = (
            "import trio, trio_sse.server\nasync def main():\n"
            f" async with trio_sse.server.open_hub({redis.url!r}): print('open')\ntrio.run(main)"
        )
        result = run(python, "-c", opening)
    if "redis" in extras:
        assert result.stdout == "open\n"
    else:
        assert "`redis` extra" in result.stderr.splitlines()[-1]


def test_a_pre_release_of_httpx_1_is_not_taken(sources, tmp_path):
    (tmp_path / "wanted").write_text(f"trio-sse @ {sources['wheel']}")
    pins = must_run(program("uv"), "pip", "compile", "--prerelease=allow", tmp_path / "wanted")
    assert re.search(r"^httpx==0\.", pins, re.M)
