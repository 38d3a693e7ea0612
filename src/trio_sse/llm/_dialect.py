"""What every dialect shares: payloads in; text, tool calls, usage and the end out."""

import abc
import json
from collections.abc import Callable
from typing import Any, ClassVar, NoReturn

import attrs

from .._wire.decoders import Decoder
from .._wire.event import Event
from .._wire.reader import CONTINUE, STOP, Flow
from ._drafts import CallDraft, DeltaFeed, TextDraft, join, mend, sendable
from ._errors import BadPayload, ProviderError, ReplyError, Truncated, reports_error
from ._framing import BARE, ChunkDecoder
from ._json import MAX_DEPTH, parse
from ._mismatch import dialect_of
from ._reasons import FAILURES, ending_of
from ._reply import Ending, Piece, Reasoning, Reply, Text, ToolCall, Usage, Withdrawn

_WRONG_SHAPE = (AttributeError, TypeError, LookupError, ValueError)
_TOO_DEEP = f"is nested too deeply, past {MAX_DEPTH} levels"


class Dialect(abc.ABC):
    """An `EventSink` that puts one reply together from one provider's events. It does no I/O.

    `absorb` never raises: it answers `Flow.Stop` at the end or at a fault, and `result` tells
    which. A subclass implements `take`, and there calls the methods below it.
    """

    decoder: ClassVar[Callable[[], Decoder]] = ChunkDecoder
    """The framing."""
    _grammar: ClassVar[str | None] = None  # Which built-in dialect this is, or derives from.

    def __init__(self) -> None:
        self.pieces: list[Piece] | None = None
        """If this is a list, pieces are appended to it as they arrive."""
        self.partial = False
        """Whether `pieces` also gets a `ToolCallDelta` for each fragment of a call's arguments."""
        self.id = self.model = ""
        self.usage = Usage()
        """As reported so far."""
        self.extras: dict[str, Any] = {}
        """What the provider sent that no field of the reply holds."""
        self.complete = False
        """Whether the reply would count as whole if the stream ended here."""
        self.reason_is_routine = False
        """Whether the first event had a finish reason, or content has followed one."""
        self.stopped = False
        """Whether the end marker or a fault has come, after which nothing counts."""
        self.finish_reason: str | None = None
        self.input_tokens: int | None = None
        self.output_tokens: int | None = None
        self.calls: list[CallDraft] = []
        self._text, self._reasoning = TextDraft(), TextDraft()
        self._refusal: list[str] = []
        self._ending: Ending | None = None
        self._first: tuple[dict[str, Any], str] | None = None  # A payload, and its event's name.
        self._new_thought = False
        self._fault: Callable[[Reply], ReplyError] | None = None

    def absorb(self, event: Event) -> Flow:
        """Take one event."""
        if self.stopped:
            return STOP
        name = event.event
        try:
            try:
                payload = parse(event.data)
            except ValueError:
                self._take_text(event)
            else:
                if type(payload) is not dict:
                    self._take_value(payload, event)
                elif name == "error" or self._is_error(payload, name):
                    self.fail(payload)
                elif self._first and not self.complete:
                    self.take(payload, name)
                else:
                    self._take_watchfully(payload, name)
        except RecursionError:
            self._reject(event.data, _TOO_DEEP)
        except _WRONG_SHAPE:
            self._reject(event.data, f"is not what {type(self).__name__} expects")
        return STOP if self.stopped else CONTINUE

    def result(self) -> Reply:
        """Return the reply, once the stream has ended.

        Raises `ProviderError`, `BadPayload` or `Truncated`, each with the partial `.reply`.
        """
        if not self._fault:
            self._settle()
        if self.complete and not self._fault:
            for draft, add in (self._reasoning, self.add_reasoning), (self._text, self.add_text):
                if draft.half:  # Its other half never came.
                    draft.half = ""
                    add("\ufffd")
            try:
                for call in self.calls:
                    self.close_call(call, cut_short=self._is_cut_short())
            except RecursionError:
                self._reject(join(call.parts), _TOO_DEEP)
            else:
                return attrs.evolve(self.so_far(), ending=self._final_ending())
        self._raise_fault()

    def so_far(self) -> Reply:
        """Return what has arrived, whole or not."""
        reply = Reply(
            text="".join(self._text.parts),
            reasoning="".join(self._reasoning.parts),
            refusal=join(self._refusal) or None,
            tool_calls=[call.so_far() for call in self.calls],
            finish_reason=self.finish_reason,
            input_tokens=self.input_tokens,
            output_tokens=self.output_tokens,
            message=None,
            usage=self.usage,
            id=self.id,
            model=self.model,
            extras=sendable({**self.extras, **self._built_extras()}),
        )
        return attrs.evolve(reply, message=sendable(self.message(reply)))

    def take_cut(self) -> None:
        """Learn that the connection broke or timed out, in place of a clean end."""
        # A "stop" that may be in every chunk does not show that this chunk was the last.
        if self.reason_is_routine and not self.stopped and not self._is_cut_short():
            self.complete = False

    # For a subclass to implement.

    @abc.abstractmethod
    def take(self, payload: dict[str, Any], name: str) -> None:
        """Take the JSON object of an event called `name`. Ignore what is unknown.

        An `AttributeError`, `TypeError`, `LookupError` or `ValueError` becomes `BadPayload`.
        """

    def knows(self, name: str) -> bool:
        """Whether an event of this name must hold JSON, and may hold an error."""
        return name == "message"

    def message(self, reply: Reply) -> Any:
        """Return the assistant's turn in the provider's form."""
        return {"role": "assistant", "content": reply.text}

    def take_done(self) -> None:
        """Take `[DONE]`, which by default only says that nothing more will come."""
        self.stopped = True

    def take_fragment(self) -> None:  # noqa: B027
        """Learn that the stream ended inside a payload."""

    # For a subclass to call.

    def add_text(self, text: str | None) -> None:
        """Add to the answer."""
        if text and (shown := self._text.add(text)) and self.pieces is not None:
            self.pieces.append(Text(shown))

    def add_reasoning(self, text: str | None) -> None:
        """Add to the reasoning."""
        if text and self._new_thought:
            self._new_thought, parts = False, self._reasoning.parts
            if parts and not (parts[-1].endswith("\n\n") or text.startswith("\n\n")):
                text = "\n\n" + text
        if text and (shown := self._reasoning.add(text)) and self.pieces is not None:
            self.pieces.append(Reasoning(shown))

    def break_reasoning(self) -> None:
        """Put a blank line before any further reasoning, which is a summary of its own."""
        self._new_thought = True

    def add_refusal(self, text: str | None) -> None:
        """Add to the refusal."""
        if text:
            self._refusal.append(_string(text))

    def refuse(self, reason: str) -> None:
        """Mark the reply as refused, for `reason` unless the model gave its own."""
        if not self._refusal:
            self.add_refusal(reason)

    def open_call(
        self,
        id: object,
        name: str | None,
        arguments: Any = None,
        *,
        kind: str = "function",
        namespace: str | None = None,
    ) -> CallDraft:
        """Start a tool call. Its `add` takes more of the arguments."""
        call = CallDraft("" if id is None else mend(str(id)), _string(name or ""))
        call.kind, call.namespace = _string(kind), _string(namespace or "")
        if self.partial:
            call.feed = DeltaFeed(len(self.calls), self._emit)
        call.add(arguments)
        self.calls.append(call)
        return call

    def close_call(self, call: CallDraft, *, cut_short: bool = False) -> None:
        """Hand a call over. Those left open are closed when the reply is whole."""
        if not call.closed:
            self._emit(call.close(cut_short=cut_short))
            call.handed_over = True

    def identify(self, id: object, model: object) -> None:
        """Note the reply's id and model. The first of each wins."""
        if not self.id and isinstance(id, str):
            self.id = mend(id)
        if not self.model and isinstance(model, str):
            self.model = mend(model)

    def count(
        self, input_tokens: object, output_tokens: object, usage: Usage | None = None
    ) -> None:
        """Note the tokens used. The last number reported for each wins.

        Give `usage` if there is more to say, or if the provider's figures mean something else.
        """
        if type(input_tokens) is int:
            self.input_tokens = input_tokens
        if type(output_tokens) is int:
            self.output_tokens = output_tokens
        self.usage = usage or Usage(input=self.input_tokens, output=self.output_tokens)

    def finish(self, reason: str | None) -> None:
        """Note the finish reason, if there is one."""
        if reason:
            self.finish_reason = _string(reason)
            self._ending = ending_of(reason)

    def end(self) -> None:
        """The end marker has come: the reply is whole."""
        self.complete = self.stopped = True

    def fail(self, raw: Any) -> None:
        """The provider reported an error."""
        self.stopped = True
        self._fault = lambda reply: ProviderError(raw, reply)

    def _conclude(self, reason: str, raw: Any, explanation: str | None = None) -> None:
        """Note a finish reason, and act on one that means a refusal or a failure."""
        self.finish(reason)
        if reason.lower() in FAILURES:
            message = explanation or f"the reply ended with {reason}"
            self.stopped = True
            self._fault = lambda reply: ProviderError(raw, reply, type=reason, message=message)
        elif self._ending is Ending.refusal:
            self.refuse(explanation or f"the provider's filter stopped the reply: {reason}")

    def _withdraw_calls(self) -> None:
        """Drop the calls so far, and tell a consumer that has any part of one."""
        delivered: list[ToolCall] = [
            call.so_far()
            for call in self.calls
            if call.handed_over or (call.feed and call.feed.sent.parts)
        ]
        self.calls.clear()
        if delivered:
            self._emit(Withdrawn(tuple(delivered)))

    def _take_held(self) -> None:  # noqa: B027
        """Take what only the end of the stream could decide."""

    def _built_extras(self) -> dict[str, Any]:
        """Return the extras that are put together from fragments."""
        return {}

    def _settle(self) -> None:
        try:
            self._take_held()
        except (RecursionError, *_WRONG_SHAPE):
            self._reject("", f"is not what {type(self).__name__} expects")
        has_content = self._text.parts or self._reasoning.parts or self.calls
        if self._first and self._grammar and not (has_content or self.finish_reason):
            other = dialect_of(*self._first)
            if other not in (None, self._grammar):
                fault = f"is not in the {self._grammar} dialect"
                self._reject(json.dumps(self._first[0]), fault, f"read it with llm.{other}")

    def _emit(self, piece: Piece) -> None:
        if self.pieces is not None:
            self.pieces.append(piece)

    def _take_watchfully(self, payload: dict[str, Any], name: str) -> None:
        """Take the first payload, or one after a finish reason. The rest need no watching."""
        is_first, before = not self._first, self._extent()
        self._first = self._first or (payload, name)
        self.take(payload, name)
        if self.complete and (is_first or self._extent() != before):
            self.reason_is_routine = True

    def _extent(self) -> tuple[int, ...]:
        fragments = len(self.calls[-1].parts) if self.calls else 0
        return len(self._text.parts), len(self._reasoning.parts), len(self.calls), fragments

    def _is_cut_short(self) -> bool:
        """Whether something other than the model ended its turn."""
        imposed = Ending.length, Ending.refusal, Ending.paused
        return self._ending in imposed or self.finish_reason == "incomplete"

    def _final_ending(self) -> Ending:
        if self._refusal:
            return Ending.refusal
        if self._ending in (None, Ending.stop):  # Many providers say "stop" after a call too.
            return Ending.tool_calls if self.calls else Ending.stop
        return self._ending

    def _is_error(self, payload: dict[str, Any], name: str) -> bool:
        if name == BARE:
            return reports_error(payload, alone=True)
        return reports_error(payload) and self.knows(name)

    def _take_text(self, event: Event) -> None:
        text = event.data.strip()
        if text == "[DONE]":
            self.take_done()
        elif event.unterminated and (event.event != "error" or text[:1] in ("", "{", '"')):
            self.take_fragment()
        elif event.event == "error":
            self.fail(text)
        elif text and (event.event == BARE or self.knows(event.event)):
            self._reject(event.data, "is not JSON")
        else:
            self.take({}, event.event)

    def _take_value(self, payload: Any, event: Event) -> None:
        if event.event == "error":
            self.fail(payload)
        elif event.event == BARE and isinstance(payload, list):  # Gemini wraps errors in a list.
            for item in payload:
                self.absorb(Event(json.dumps(item), BARE))
        elif payload and self.knows(event.event):
            raise TypeError
        elif not event.unterminated:
            self.take({}, event.event)

    def _reject(self, payload: str, fault: str, remedy: str = "") -> None:
        self.stopped = True
        self._fault = lambda reply: BadPayload(payload, fault, reply, remedy)

    def _raise_fault(self) -> NoReturn:
        reply = self.so_far()
        if self._fault:
            raise self._fault(reply)
        raise Truncated(
            f"the stream ended before the reply did, after {len(reply.text):,} characters; "
            "ask again, or make do with .reply",
            reply,
        )


def _string(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value
