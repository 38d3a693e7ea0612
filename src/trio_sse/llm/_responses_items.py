"""What the output items of the Responses API mean to the caller."""

from typing import Any

# The caller always runs these. An item of another type says so with `"execution": "client"`.
_KINDS = {
    "function_call": "function",
    "custom_tool_call": "custom",
    "apply_patch_call": "apply_patch_call",
    "computer_call": "computer_call",
    "local_shell_call": "local_shell_call",
    "shell_call": "shell_call",
}
_BOOKKEEPING = {"type", "id", "call_id", "status", "caller", "created_by"}


def call_kind(item: dict[str, Any]) -> str | None:
    """Return the `ToolCall.kind` of an item that the caller must run, or else None."""
    word = item.get("type") or ""
    if word == "shell_call" and (item.get("environment") or {}).get("type") not in (None, "local"):
        return None  # It runs in the provider's container.
    if item.get("execution") == "client" and word.endswith("_call"):
        return _KINDS.get(word, word)
    return _KINDS.get(word)


def call_arguments(item: dict[str, Any], kind: str) -> Any:
    if kind in ("function", "custom"):
        return item.get("arguments" if kind == "function" else "input")
    return {key: value for key, value in item.items() if key not in _BOOKKEEPING}


def item_extras(items: list[dict[str, Any]]) -> dict[str, Any]:
    extras: dict[str, list[Any]] = {}
    for item in items:
        if (word := item.get("type")) in ("image_generation_call", "mcp_approval_request"):
            extras.setdefault(word, []).append(item)
        match item:
            case {"type": "message", "content": list(parts)}:
                for part in parts:
                    match part:
                        case {"annotations": [_, *_] as annotations}:
                            extras.setdefault("annotations", []).extend(annotations)
    return extras
