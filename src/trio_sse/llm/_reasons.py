"""What providers' finish reasons mean. No word has two meanings, so one table serves them all."""

from ._reply import Ending

_WORDS = {
    Ending.stop: "stop end_turn stop_sequence completed complete done eos eos_token",
    Ending.length: """length max_tokens max_output_tokens max_messages model_length error_limit
        model_context_window_exceeded reasoning_deadline_exceeded""",
    Ending.tool_calls: "tool_calls tool_call tool_use function_call",
    Ending.refusal: """refusal content_filter content_filtered guardrail_intervened sensitive
        error_toxic safety recitation language blocklist prohibited_content spii escalation
        model_armor image_safety image_prohibited_content image_recitation""",
    Ending.paused: "pause_turn server_timeout compaction continuation",
    Ending.other: "other steered incomplete load unload",
}
ENDINGS = {word: ending for ending, words in _WORDS.items() for word in words.split()}
"""The reasons of a whole reply, in lower case."""

FAILURES = {
    "abort",
    "aborted",
    "cancelled",
    "error",
    "failed",
    "image_other",
    "insufficient_system_resource",
    "malformed_function_call",
    "malformed_response",
    "missing_thought_signature",
    "network_error",
    "no_image",
    "pup_limited_disabled",
    "schema_enforcement_failed",
    "timeout",
    "too_many_tool_calls",
    "unexpected_tool_call",
}


def ending_of(reason: str) -> Ending:
    return ENDINGS.get(reason.lower(), Ending.other)
