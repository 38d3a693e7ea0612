"""`tail --llm` treats a saved reply as it treats a live one."""

import json
import subprocess
import sys

from tests.llm.replies import chat, sse


def tail(saved):
    program = "import sys; from trio_sse._cli import main; sys.exit(main())"
    command = [sys.executable, "-c", program, "tail", "--llm", "openai-chat", "-"]
    done = subprocess.run(command, input=saved, capture_output=True, text=True, timeout=30)
    return done.returncode, done.stdout


def test_text_that_is_held_until_the_end_is_printed():
    chunks = [{"choices": [{"index": n, "delta": {"content": c}}]} for n, c in enumerate("abc")]
    assert tail(sse(*chunks, "[DONE]")) == (0, "abc\n")


def test_a_cut_is_a_failure_when_every_chunk_has_a_finish_reason():
    body = sse(chat("stop", content="a"), chat("stop", content="b"))
    recording = f"trio-sse recording 1\n0 {json.dumps(body)}\n"
    assert tail(f"{recording}0 end\n") == (0, "ab\n")
    assert tail(f"{recording}0 cut\n") == (1, "ab\n")
