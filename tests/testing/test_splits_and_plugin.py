import subprocess
import sys

import pytest

from trio_sse.testing import every_split


def test_a_small_body_is_split_everywhere():
    splits = list(every_split("aé\r\n"))
    assert all(b"".join(split) == "aé\r\n".encode() for split in splits)
    assert [len(split[0]) for split in splits[:6]] == [5, 1, 2, 3, 4, 1]
    assert len(splits[5]) == 5
    assert repr(splits[2]) == r"<split at byte 2: b'a\xc3' | b'\xa9\r\n'>"
    assert splits == list(every_split("aé\r\n")) != list(every_split("aé\r\n", seed=1))


@pytest.mark.parametrize("body", [b"", b"a"])
def test_a_body_that_cannot_be_split(body):
    assert [b"".join(split) for split in every_split(body)] == [body]


def test_a_large_body_takes_bounded_work_and_is_split_where_it_hurts():
    body = f"data: {'x' * 500}🙂\r\n\r\n".encode() * 400
    splits = list(every_split(body))
    assert len(splits) * len(body) < 40 * 2**20
    assert {b"\r", b"\xf0"} <= {split[0][-1:] for split in splits}


def run_pytest(folder, source):
    (folder / "test_it.py").write_text(source)
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-rN",
        "-p",
        "no:trio",
        "-p",
        "no:anyio",
        "test_it.py",
    ]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout


def test_a_failure_names_the_split(tmp_path):
    source = """
def test_parser(sse_splits):
    for chunks in sse_splits("abé"):
        "".join(chunk.decode() for chunk in chunks)

def test_other(sse_server, sse_live_server, sse_asgi_client, sse_fake_reply):
    assert False
"""
    output = run_pytest(tmp_path, source)
    assert output.count(r"had last given <split at byte 3: b'ab\xc3' | b'\xa9'>") == 1
    assert "2 failed" in output


def test_a_run_that_does_not_use_the_plugin_loads_nothing_for_it(tmp_path):
    source = """
import sys

def test_modules():
    assert "_trio_sse_pytest" in sys.modules
    assert not {"trio_sse", "trio", "httpx"} & set(sys.modules)
"""
    assert "1 passed" in run_pytest(tmp_path, source)
