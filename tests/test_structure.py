"""The public names, and the order of the folders."""

import ast
import importlib
import inspect
import pickle
import re
import subprocess
import sys
import traceback

import httpx
import pytest

import trio_sse
from tests.support import ROOT

LAYERS = ["_wire", "_http", "_streams", "llm", "server", "testing", "_cli"]
PUBLIC = {
    "trio_sse": """
        BadContentType BadResponse BadStatus CONTENT_TYPE ClientLike ConnectFailed ConnectionLost
        DataLineDecoder Decoder Event EventReader EventSink EventStream EventTooLarge Flow
        HeadersLike IdleTimeout JsonLinesDecoder MergedStreams Overflow Payloads ProxyLike Reconnect
        ResponseLike SlowConsumer Source SourceLike SourceOptions SseDecoder StartedOver StreamError
        StreamState StreamStatistics Subscription SubscriptionStatistics Transport comment delta
        done encode event failure headers json_lines_events open_client open_reader open_stream
        open_streams retry sse_events start_stream
    """,
    "trio_sse.llm": """
        AllFailed Anthropic BadPayload CallDraft Deltas Dialect Ending Gemini Ollama OpenAIChat
        OpenAIResponses Piece ProviderError Reasoning Reply ReplyError ReplyStream ReplySubscription
        Stalled Text Timings ToolCall ToolCallDelta Truncated Usage Withdrawn collect open_first
        open_reply
    """,
    "trio_sse.server": """
        EventResponse Failure Hub HubEvent HubStatistics HubSubscription HubUnavailable
        ProducerSource Relay Request Response Route Sender TopicFinished end_streams open_hub relay
        serve
    """,
    "trio_sse.testing": """
        App Cut Raw Request Script ScriptedServer Split Stall Status Step body_of every_split
        fake_reply load_recording open_asgi_client
    """,
}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_public_names(name):
    module = importlib.import_module(name)
    visible = [
        n for n, value in vars(module).items() if n[0] != "_" and not inspect.ismodule(value)
    ]
    assert sorted(module.__all__) == sorted(visible) == PUBLIC[name].split()


def classes_and_functions(name):
    values = {n: getattr(importlib.import_module(name), n) for n in PUBLIC[name].split()}
    return {n: v for n, v in values.items() if inspect.isclass(v) or inspect.isfunction(v)}


@pytest.mark.parametrize("name", PUBLIC)
def test_public_things_show_their_public_names(name):
    assert {value.__module__ for value in classes_and_functions(name).values()} == {name}


def test_a_traceback_and_a_pickle_use_the_public_name():
    error = trio_sse.BadStatus("no", httpx.Response(404), b"")
    assert traceback.format_exception_only(error) == ["trio_sse.BadStatus: no\n"]
    assert pickle.loads(pickle.dumps(error)).status_code == 404


def annotations_in(node):
    """Leave out private members, and the constructors that only an `open_` function calls."""
    if isinstance(node, ast.ClassDef):
        hidden = "_" if node.name in ("Hub", "HubSubscription", "MergedStreams") else "_[^_]"
        for member in node.body:
            if isinstance(member, ast.AnnAssign) and not member.target.id.startswith("_"):
                yield member.annotation
            elif not re.match(hidden, getattr(member, "name", "")):
                yield from annotations_in(member)
    elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        yield from (getattr(argument, "annotation", None) for argument in ast.walk(node.args))
        yield node.returns


def test_every_type_in_a_public_signature_is_exported():
    public, ours, named = set(" ".join(PUBLIC.values()).split()), set(), set()
    for path in (ROOT / "src" / "trio_sse").rglob("*.py"):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef):
                ours.add(node.name)
            elif isinstance(node, ast.Assign) and "TypeVar" not in ast.unparse(node.value):
                ours.add(ast.unparse(node.targets[0]))
            if getattr(node, "name", None) in public:
                for annotation in filter(None, annotations_in(node)):
                    named.update(re.findall(r"(?<![.\w])[A-Z_]\w+", ast.unparse(annotation)))
    assert "Overflow" in named
    assert named & ours - public == {"DeltaFeed", "Writer"}  # Of fields that only we use.


@pytest.mark.parametrize("name", PUBLIC)
def test_every_public_name_and_method_has_a_docstring(name):
    undocumented = []
    for public, value in classes_and_functions(name).items():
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
