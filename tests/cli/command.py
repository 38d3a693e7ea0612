"""Running `trio-sse` as its users do."""

import contextlib
import functools
import subprocess
import sys

import trio

COMMAND = [sys.executable, "-W", "error", "-m", "trio_sse"]


async def run(*arguments, stdin=b""):
    """Return the exit status, the output and the errors."""
    result = await trio.run_process(
        [*COMMAND, *arguments], stdin=stdin, capture_stdout=True, capture_stderr=True, check=False
    )
    return result.returncode, result.stdout.decode(), result.stderr.decode()


@contextlib.asynccontextmanager
async def started(*arguments, **options):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    start = functools.partial(trio.run_process, check=False, **{**pipes, **options})
    with trio.fail_after(20):
        async with trio.open_nursery() as nursery:
            process = await nursery.start(start, [*COMMAND, *arguments])
            yield process
            nursery.cancel_scope.cancel()
    for pipe in filter(None, [process.stdin, process.stdout, process.stderr]):
        await pipe.aclose()


async def read_until(stream, wanted):
    seen = b""
    while wanted not in seen:
        seen += await stream.receive_some() or sys.exit(f"the output ended: {seen!r}")
    return seen
