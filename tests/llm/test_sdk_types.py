"""Every event and finish reason that the SDKs define is either handled or knowingly ignored."""

import inspect
import typing

import pytest
from anthropic.types import beta
from google.genai import types as gemini
from openai.types import responses
from openai.types.chat import chat_completion_chunk as chunk
from openai.types.responses.response import IncompleteDetails

from trio_sse.llm import _anthropic, _openai_responses, _responses_items
from trio_sse.llm._reasons import ENDINGS, FAILURES


def words(annotation):
    """The strings of a Literal, or the `type` of each model in a union."""
    if isinstance(annotation, str):
        return {annotation}
    if fields := getattr(annotation, "model_fields", None):
        return words(fields["type"].annotation)
    return {word for member in typing.get_args(annotation) for word in words(member)}


# The finished item, or the deltas before them, say all that these do.
IGNORED_EVENTS = {
    f"response.{subject}.{step}"
    for subject, steps in {
        "audio": "done transcript.done",
        "code_interpreter_call": "completed in_progress interpreting",
        "code_interpreter_call_code": "delta done",
        "compaction": "compacting",
        "content_part": "added done",
        "file_search_call": "completed in_progress searching",
        "image_generation_call": "completed generating in_progress partial_image",
        "mcp_call": "completed failed in_progress",
        "mcp_call_arguments": "delta done",
        "mcp_list_tools": "completed failed in_progress",
        "output_text": "annotation.added done",
        "reasoning_summary_part": "added done",
        "reasoning_summary_text": "done",
        "reasoning_text": "done",
        "refusal": "done",
        "shell_call_command": "added delta done",
        "shell_call_output_content": "delta done",
        "web_search_call": "completed in_progress searching",
    }.items()
    for step in steps.split()
}

# The provider runs these, so they are only kept in `message`.
SERVER_CALLS = {
    "clock_call",
    "code_interpreter_call",
    "file_search_call",
    "mcp_call",
    "web_search_call",
}
SAY_WHO_RUNS_THEM = {"tool_search_call", "video_metadata_call", "video_read_call"}


@pytest.mark.parametrize(
    ("defined", "reader", "ignored"),
    [
        (words(responses.ResponseStreamEvent), _openai_responses, IGNORED_EVENTS),
        (
            {word for word in words(responses.ResponseOutputItem) if word.endswith("_call")},
            _responses_items,
            SERVER_CALLS | SAY_WHO_RUNS_THEM,
        ),
        (words(beta.BetaRawMessageStreamEvent), _anthropic, set()),
        (words(beta.BetaRawContentBlockDelta), _anthropic, set()),
    ],
    ids=["responses-events", "responses-calls", "anthropic-events", "anthropic-deltas"],
)
def test_each_type_is_named_by_its_reader_or_ignored(defined, reader, ignored):
    source = inspect.getsource(reader)
    assert defined
    assert {word for word in defined if f'"{word}"' not in source} == ignored


@pytest.mark.parametrize(
    "defined",
    [
        words(chunk.Choice.model_fields["finish_reason"].annotation),
        words(responses.ResponseStatus) - {"queued", "in_progress"},
        words(IncompleteDetails.model_fields["reason"].annotation),
        words(beta.BetaStopReason),
        {reason.value for reason in gemini.FinishReason} - {"FINISH_REASON_UNSPECIFIED"},
    ],
    ids=["chat", "responses", "responses-incomplete", "anthropic", "gemini"],
)
def test_each_finish_reason_is_sorted(defined):
    assert defined
    assert {word.lower() for word in defined} - ENDINGS.keys() - FAILURES == set()
