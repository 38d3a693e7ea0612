"""Each provider's token counts, in the common meaning of `Usage`."""

from typing import Any

from ._reply import Usage


def merged(usage: Usage, report: dict[str, Any]) -> dict[str, Any]:
    """Merge `report` into the earlier ones, since it may omit or null what has not changed."""
    return {**(usage.raw or {}), **{k: v for k, v in report.items() if v is not None}}


def number(report: Any, *paths: str) -> int | None:
    """Return the first count found at one of the dotted paths."""
    for path in paths:
        value = report
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if type(value) is int:
            return value
    return None


def openai_usage(raw: dict[str, Any]) -> Usage:
    prompt = number(raw, "prompt_tokens", "input_tokens")
    output = number(raw, "completion_tokens", "output_tokens")
    reasoning = number(
        raw,
        "completion_tokens_details.reasoning_tokens",
        "output_tokens_details.reasoning_tokens",
        "reasoning_tokens",
    )
    # Some imitators count reasoning apart from the completion, which their total shows.
    if reasoning and raw.get("total_tokens") == _total(prompt, output, reasoning):
        output = _total(output, reasoning)
    return Usage(
        input=prompt,
        cached=number(
            raw,
            "prompt_tokens_details.cached_tokens",
            "input_tokens_details.cached_tokens",
            "prompt_cache_hit_tokens",
            "cached_tokens",
        ),
        cache_written=number(
            raw,
            "prompt_tokens_details.cache_write_tokens",
            "input_tokens_details.cache_write_tokens",
            "cache_creation_input_tokens",
        ),
        output=output,
        reasoning=reasoning,
        raw=raw,
    )


def anthropic_usage(raw: dict[str, Any]) -> Usage:
    cached = number(raw, "cache_read_input_tokens")
    written = number(raw, "cache_creation_input_tokens")
    return Usage(
        input=_total(number(raw, "input_tokens"), cached, written),
        cached=cached,
        cache_written=written,
        output=number(raw, "output_tokens"),
        reasoning=number(raw, "output_tokens_details.thinking_tokens"),
        raw=raw,
    )


def gemini_usage(raw: dict[str, Any]) -> Usage:
    reasoning = number(raw, "thoughtsTokenCount")
    return Usage(
        input=_total(number(raw, "promptTokenCount"), number(raw, "toolUsePromptTokenCount")),
        cached=number(raw, "cachedContentTokenCount"),
        output=_total(number(raw, "candidatesTokenCount"), reasoning),
        reasoning=reasoning,
        raw=raw,
    )


def ollama_usage(last: dict[str, Any]) -> Usage:
    raw = {key: value for key, value in last.items() if key.endswith(("_count", "_duration"))}
    return Usage(
        input=number(raw, "prompt_eval_count"), output=number(raw, "eval_count"), raw=raw or None
    )


def _total(*counts: int | None) -> int | None:
    reported = [count for count in counts if count is not None]
    return sum(reported) if reported else None
