"""The decoders alone, with no socket."""

import codecs
import time

from .harness import heading, measure, medians, row
from .shapes import SSE_SHAPES, frames

COUNT = 50_000


def ours(reads):
    import trio_sse

    decoder = trio_sse.SseDecoder()
    for read in reads:
        yield from decoder.push_bytes(read)


def launchdarkly(reads):
    # Its synchronous reader, which is faster than the async one.
    from ld_eventsource.reader import _BufferedLineReader, _SSEReader

    return _SSEReader(_BufferedLineReader.lines_from(reads)).events_and_comments()


def httpx_sse(reads):
    from httpx_sse._decoders import SSEDecoder, SSELineDecoder

    text, lines, events = codecs.getincrementaldecoder("utf-8")(), SSELineDecoder(), SSEDecoder()
    for read in reads:
        for line in lines.decode(text.decode(read)):
            if (event := events.decode(line)) is not None:
                yield event


def cost(contender, shape, read_size):
    reads = frames(shape, COUNT)
    if read_size:
        body = b"".join(reads)
        reads = [body[start : start + read_size] for start in range(0, len(body), read_size)]
    times = []
    for _ in range(4):
        start = time.process_time()
        count = sum(1 for _ in globals()[contender](reads))
        times.append(time.process_time() - start)
        assert count == COUNT
    return min(times) / COUNT * 1e6


def decoders(url):
    contenders = ["ours", "launchdarkly", "httpx_sse"]
    for title, read_size in ("64 KiB reads", 65536), ("one event a read", None):
        heading(f"Decoder alone, {title}: µs per event", *contenders)
        for shape in SSE_SHAPES:
            row(shape, medians(lambda c, a=(shape, read_size): measure(cost, c, *a), contenders))


TABLES = [decoders]
