"""The public names, and the order of the folders."""

import ast
import importlib
import inspect
import subprocess
import sys

import pytest

from tests.support import ROOT

LAYERS = ["_wire", "_http", "_streams", "llm", "server", "testing", "_cli"]
PUBLIC = {
    "trio_sse": """
        BadContentType BadStatus CONTENT_TYPE ConnectFailed ConnectionLost DataLineDecoder Decoder
        Event EventReader EventSink EventStream EventTooLarge Flow IdleTimeout JsonLinesDecoder
        MergedStreams Reconnect SlowConsumer Source SseDecoder StartedOver StreamError
        StreamStatistics Subscription SubscriptionStatistics Transport comment delta done encode
        event failure headers json_lines_events open_client open_reader open_stream open_streams
        retry sse_events start_stream
    """,
    "trio_sse.llm": """
        AllFailed Anthropic BadPayload Deltas Dialect Ending Gemini Ollama OpenAIChat
        OpenAIResponses Piece ProviderError Reasoning Reply ReplyError ReplyStream ReplySubscription
        Text Timings ToolCall ToolCallDelta Truncated Usage Withdrawn collect open_first open_reply
    """,
    "trio_sse.server": """
        EventResponse Failure Hub HubEvent HubStatistics HubSubscription HubUnavailable Request
        Response Sender TopicFinished end_streams open_hub relay serve
    """,
    "trio_sse.testing": """
        Cut Raw Request ScriptedServer Split Stall Status body_of every_split fake_reply
        load_recording open_asgi_client
    """,
}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_public_names(name):
    module = importlib.import_module(name)
    visible = [
        n for n, value in vars(module).items() if n[0] != "_" and not inspect.ismodule(value)
    ]
    assert sorted(module.__all__) == sorted(visible) == PUBLIC[name].split()


@pytest.mark.parametrize("name", PUBLIC)
def test_every_public_name_and_method_has_a_docstring(name):
    undocumented = []
    for public in set(PUBLIC[name].split()) - {"CONTENT_TYPE", "Piece"}:
        value = getattr(importlib.import_module(name), public)
        members = inspect.getmembers(value, inspect.isfunction) if inspect.isclass(value) else []
        undocumented += [] if value.__doc__ else [public]
        undocumented += [
            f"{public}.{n}" for n, m in members if n[0] != "_" and not inspect.getdoc(m)
        ]
    assert undocumented == []


def imports_of(path):
    package = ".".join(path.relative_to(ROOT / "src").parent.parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_folder_imports_only_from_those_above_it(layer):
    forbidden = [f"trio_sse.{below}." for below in LAYERS[LAYERS.index(layer) + 1 :]]
    if layer == "_wire":
        forbidden += ["trio.", "socket.", "httpx."]
    paths = list((ROOT / "src" / "trio_sse" / layer).rglob("*.py"))
    assert paths
    assert [
        i for path in paths for i in imports_of(path) if f"{i}.".startswith(tuple(forbidden))
    ] == []


@pytest.mark.parametrize(
    ("module", "unloaded"),
    [
        ("trio_sse", [f"trio_sse.{layer}" for layer in LAYERS[3:]]),
        ("trio_sse.server", ["coredis", "starlette", "quart", "hypercorn"]),
        ("trio_sse.testing", ["pytest"]),
    ],
)
def test_what_an_import_leaves_unloaded(module, unloaded):
    program = f"import sys, {module}; print(sorted(set(sys.modules) & set({unloaded})))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
