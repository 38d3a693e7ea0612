"""Which tool call does this fragment belong to?

OpenAI says by `index`. Its imitators leave the index out, always send 0 or start anywhere, and
repeat or change ids and names. So a fragment continues the call that its id or index points to,
or else the latest, unless it is evidently the head of a new one.
"""

from collections.abc import Callable
from typing import Any

from ._drafts import PLACEHOLDER, CallDraft, join
from ._json import parse_arguments

_STANDARD = {"index", "id", "type", "function", "custom"}
_SPACING = 6  # Spaces and escapes can make the same JSON up to this many times as long.


class CallSorter:
    """Adds each fragment to the call that it belongs to, and opens new calls as needed."""

    def __init__(self, open_call: Callable[[object, str], CallDraft]) -> None:
        self.extras: dict[CallDraft, dict[str, Any]] = {}
        """The fields of each call that are not standard, such as a thought signature."""
        self._open_call = open_call
        self._by_id: dict[str, CallDraft] = {}
        self._by_index: dict[object, CallDraft] = {}
        self._by_name: dict[str, CallDraft] = {}
        self._spare_id = ""  # An id that came alone, before the name of its call.
        self._latest: CallDraft | None = None
        self._ids_change = False
        self._named_again: CallDraft | None = None

    def take(self, fragment: dict[str, Any]) -> None:
        if custom := fragment.get("custom"):
            return self._take_custom(fragment, custom)
        function = fragment.get("function") or {}
        index, name = fragment.get("index"), function.get("name") or ""
        id = "" if fragment.get("id") is None else str(fragment["id"])
        arguments = function.get("arguments")

        call = self._find(index, id, name)
        if name and call and not id and name != call.name and not _starts_object(arguments):
            # Interleaved calls may have nothing but their names to tell them apart.
            namesake = self._by_name.get(name)
            if namesake and call.parts and namesake.parts and not namesake.looks_whole():
                call = namesake
        if call and (name or call is self._named_again):
            name = name or call.name
            if self._heads_new_call(call, id, name, arguments):
                call = None
            self._named_again = call if not (id or arguments) else None
        if call is None:
            call = self._open_call(id or self._spare_id, name)
        elif name != call.name and name and not (call.name and call.parts):
            # The name itself may come late, in pieces, or as growing prefixes.
            call.name = name if name.startswith(call.name) else call.name + name
        call.id = call.id or id
        is_other = id not in ("", call.id)
        self._spare_id = id if is_other and not (name or arguments) else ""
        self._ids_change |= is_other
        if name:
            self._by_name[name] = call
        self._latest = self._by_index[index] = call
        if id:
            self._by_id[id] = call
        if not _STANDARD.issuperset(fragment):
            extras = {
                key: value for key, value in fragment.items() if value and key not in _STANDARD
            }
            self.extras.setdefault(call, {}).update(extras)

        if _starts_object(arguments) and call.looks_whole() and _supersedes(call, arguments):
            call.replace(arguments)
        elif arguments or not call.parts:
            call.add(arguments)

    def _take_custom(self, fragment: dict[str, Any], custom: dict[str, Any]) -> None:
        """Take a fragment of a custom call. Free text has no braces, so only id and index count."""
        index, id = fragment.get("index"), str(fragment.get("id") or "")
        call = self._by_id.get(id) if id else self._by_index.get(index)
        if call is None:
            call = self._open_call(id, "")
        call.kind, call.name = "custom", call.name or str(custom.get("name") or "")
        self._latest = self._by_index[index] = call
        if id:
            self._by_id[id] = call
        call.add(custom.get("input"))

    def _find(self, index: object, id: str, name: str) -> CallDraft | None:
        """Return the call that a fragment seems to continue, or None if it must start a new one."""
        at_index = self._by_index.get(index) if index is not None else None
        if id in self._by_id:
            # Parallel calls may all have one id.
            if at_index and at_index.id == id:
                return at_index
            return None if name and index is not None and not at_index else self._by_id[id]
        if at_index or index is None:
            return at_index or self._latest
        unfinished = self._latest and not self._latest.looks_whole()
        return self._latest if unfinished and not (id or name) else None

    def _heads_new_call(self, call: CallDraft, id: str, name: str, arguments: Any) -> bool:
        """Return whether a fragment starts a new call, although it points to `call`."""
        if not call.name:
            return False
        if id and call.id and id != call.id:
            # A new id usually means a new call, but some servers give every fragment a new id.
            if name != call.name or call.looks_whole() or not arguments:
                return True
            if call.parts:
                return _starts_object(arguments) and not self._ids_change
            return _is_whole(arguments)
        if not call.looks_whole():
            if call.parts:  # The arguments were cut off, or the calls are interleaved.
                return name != call.name and not id and _starts_object(arguments)
            return name != call.name and not call.id and not name.startswith(call.name)
        if name != call.name:
            return not id or _starts_object(arguments)
        if not _starts_object(arguments):
            return False
        return not call.id or not _supersedes(call, arguments)


def _starts_object(arguments: Any) -> bool:
    return (
        arguments.lstrip()[:1] == "{" if isinstance(arguments, str) else isinstance(arguments, dict)
    )


def _as_draft(arguments: Any) -> CallDraft:
    draft = CallDraft("", "")
    draft.add(arguments)
    return draft


def _is_whole(arguments: Any) -> bool:
    return _as_draft(arguments).looks_whole()


def _supersedes(call: CallDraft, arguments: Any) -> bool:
    """Return whether `arguments` replace the call's, which are a placeholder or the same JSON."""
    if call.parts == PLACEHOLDER:
        return True
    (text,) = _as_draft(arguments).parts
    # Compare sizes first, because joining the parts for every fragment would be quadratic.
    most = _SPACING * len(text)
    if len(call.parts) > most or sum(map(len, call.parts)) > most:
        return False
    if (raw := join(call.parts)) == text:
        return True
    value = parse_arguments(text)
    return value is not None and value == parse_arguments(raw)
