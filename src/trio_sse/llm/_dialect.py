"""The base class of every dialect, which turns a provider's payloads into a reply."""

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
    """An `EventSink` that puts one reply together from one provider's events.

    It does no I/O, so no method blocks. `absorb` returns `Flow.Stop` at the reply's end or at a
    fault, and `result` then returns the reply or raises the fault.

    To support another provider, make a subclass that implements `take`. Have it report what it
    finds through `add_text`, `open_call`, `finish`, `end` and the like.
    """

    decoder: ClassVar[Callable[[], Decoder]] = ChunkDecoder
    """Makes the decoder that splits this provider's bytes into events."""
    _grammar: ClassVar[str | None] = None  # The name of the built-in dialect that this is based on.

    def __init__(self) -> None:
        self.pieces: list[Piece] | None = None
        """If this is a list, pieces are appended to it as they arrive."""
        self.partial = False
        """Whether `pieces` also gets a `ToolCallDelta` for each fragment of a call's arguments."""
        self.id = ""
        """The provider's id for the reply, or "" if it has given none."""
        self.model = ""
        """The model's name as the provider gave it, or ""."""
        self.usage = Usage()
        """The tokens that the provider has reported so far."""
        self.extras: dict[str, Any] = {}
        """What the provider sent that no field of the reply holds."""
        self.complete = False
        """Whether the reply would count as whole if the stream ended here."""
        self.reason_is_routine = False
        """Whether the server seems to put a finish reason in every chunk.

        It is set if the first event has a finish reason, or if content follows one.
        """
        self.stopped = False
        """Whether the end marker or a fault has come. Later events are ignored."""
        self.finish_reason: str | None = None
        """The provider's own word for why the reply ended, or None if it has given none."""
        self.input_tokens: int | None = None
        """The provider's own count of the prompt's tokens, or None if it has given none."""
        self.output_tokens: int | None = None
        """The provider's own count of the tokens written, or None if it has given none."""
        self.calls: list[CallDraft] = []
        """The tool calls so far, including those that are still arriving."""
        self._text, self._reasoning = TextDraft(), TextDraft()
        self._refusal: list[str] = []
        self._ending: Ending | None = None
        self._first: tuple[dict[str, Any], str] | None = None  # The first payload and event name.
        self._new_thought = False
        self._fault: Callable[[Reply], ReplyError] | None = None

    def absorb(self, event: Event) -> Flow:
        """Take one event, and return `Flow.Stop` if the reply has ended or failed.

        A bad payload or a provider's error is not raised here, but kept for `result` to raise.
        """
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
            self._reject_shape(event.data)
        return STOP if self.stopped else CONTINUE

    def result(self) -> Reply:
        """Return the reply, once the stream has ended.

        Raises `ProviderError`, `BadPayload` or `Truncated`, each with the partial `.reply`.
        """
        if not self._fault:
            self._settle()
        if self.complete and not self._fault:
            for draft, add in (self._reasoning, self.add_reasoning), (self._text, self.add_text):
                if draft.half:  # The stream ended in the middle of a character.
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
        """Return what has arrived as a `Reply`, even if it is not whole."""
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
        """Note that the connection broke or timed out. Call this before `result`."""
        # A "stop" that may be in every chunk does not show that this chunk was the last.
        if self.reason_is_routine and not self.stopped and not self._is_cut_short():
            self.complete = False

    # A subclass implements `take`, and may override the other methods of this group.

    @abc.abstractmethod
    def take(self, payload: dict[str, Any], name: str) -> None:
        """Take the JSON object of an event called `name`. Ignore unknown events and fields.

        If this raises `AttributeError`, `TypeError`, `LookupError` or `ValueError`, the reply fails
        with `BadPayload`.
        """

    def knows(self, name: str) -> bool:
        """Return whether events of this name must hold JSON and are checked for errors."""
        return name == "message"

    def message(self, reply: Reply) -> Any:
        """Return the assistant's turn in the provider's form."""
        return {"role": "assistant", "content": reply.text}

    def take_done(self) -> None:
        """Take `[DONE]`, which by default only says that nothing more will come."""
        self.stopped = True

    def take_fragment(self) -> None:  # noqa: B027
        """Note that the stream ended in the middle of a payload. By default this does nothing."""

    # A subclass calls these methods from `take`.

    def add_text(self, text: str | None) -> None:
        """Append `text` to the answer. None and "" are ignored."""
        if text and (shown := self._text.add(text)) and self.pieces is not None:
            self.pieces.append(Text(shown))

    def add_reasoning(self, text: str | None) -> None:
        """Append `text` to the reasoning. None and "" are ignored."""
        if text and self._new_thought:
            self._new_thought, parts = False, self._reasoning.parts
            if parts and not (parts[-1].endswith("\n\n") or text.startswith("\n\n")):
                text = "\n\n" + text
        if text and (shown := self._reasoning.add(text)) and self.pieces is not None:
            self.pieces.append(Reasoning(shown))

    def break_reasoning(self) -> None:
        """Start a new paragraph of reasoning, so that a blank line comes before any more of it."""
        self._new_thought = True

    def add_refusal(self, text: str | None) -> None:
        """Append `text` to the model's refusal. None and "" are ignored."""
        if text:
            self._refusal.append(_string(text))

    def refuse(self, reason: str) -> None:
        """Mark the reply as refused. `reason` is used only if the model gave no reason itself."""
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
        """Start a tool call and return its draft. Give further arguments to the draft's `add`."""
        call = CallDraft("" if id is None else mend(str(id)), _string(name or ""))
        call.kind, call.namespace = _string(kind), _string(namespace or "")
        if self.partial:
            call.feed = DeltaFeed(len(self.calls), self._emit)
        call.add(arguments)
        self.calls.append(call)
        return call

    def close_call(self, call: CallDraft, *, cut_short: bool = False) -> None:
        """Finish a call and deliver it as a `ToolCall` piece, unless it is already closed.

        Pass `cut_short` if something such as a token limit ended the model's turn. `result` closes
        any calls that are still open in a whole reply.
        """
        if not call.closed:
            self._emit(call.close(cut_short=cut_short))
            call.handed_over = True

    def identify(self, id: object, model: object) -> None:
        """Note the reply's id and model. The first non-empty string given for each is kept."""
        if not self.id and isinstance(id, str):
            self.id = mend(id)
        if not self.model and isinstance(model, str):
            self.model = mend(model)

    def count(
        self, input_tokens: object, output_tokens: object, usage: Usage | None = None
    ) -> None:
        """Note the provider's own token counts. The last integer given for each is kept.

        The two counts also become the reply's `usage`. Pass `usage` yourself if the provider
        reports more detail, or if its counts do not mean what the fields of `Usage` do.
        """
        if type(input_tokens) is int:
            self.input_tokens = input_tokens
        if type(output_tokens) is int:
            self.output_tokens = output_tokens
        self.usage = usage or Usage(input=self.input_tokens, output=self.output_tokens)

    def finish(self, reason: str | None) -> None:
        """Note the finish reason, if there is one. This does not end the reply; `end` does."""
        if reason:
            self.finish_reason = _string(reason)
            self._ending = ending_of(reason)

    def end(self) -> None:
        """Mark the reply as whole, and ignore any later events."""
        self.complete = self.stopped = True

    def fail(self, raw: Any) -> None:
        """Stop at an error from the provider. `result` will raise `ProviderError` with `raw`."""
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
        """Drop every call so far, and emit `Withdrawn` for those delivered in whole or in part."""
        delivered: list[ToolCall] = [
            call.so_far()
            for call in self.calls
            if call.handed_over or (call.feed and call.feed.sent.parts)
        ]
        self.calls.clear()
        if delivered:
            self._emit(Withdrawn(tuple(delivered)))

    def _take_request(self, body: dict[str, Any]) -> None:  # noqa: B027
        """Note what the request's JSON says about the reply. It is called before any event."""

    def _take_held(self) -> None:  # noqa: B027
        """Take the chunks that were held back until the end of the stream."""

    def _built_extras(self) -> dict[str, Any]:
        """Return the extras that are put together from fragments."""
        return {}

    def _settle(self) -> None:
        """Take the held chunks, then reject an empty reply that is in another dialect."""
        try:
            self._take_held()
        except (RecursionError, *_WRONG_SHAPE):
            self._reject_shape("")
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
        """Take the first payload, or one after a finish reason, and update `reason_is_routine`."""
        is_first, before = not self._first, self._extent()
        self._first = self._first or (payload, name)
        self.take(payload, name)
        if self.complete and (is_first or self._extent() != before):
            self.reason_is_routine = True

    def _extent(self) -> tuple[int, ...]:
        """Return a cheap measure of the content, which changes whenever content is added."""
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
        """Take an event whose data is not JSON."""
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
        """Take an event whose data is JSON, but not an object."""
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

    def _reject_shape(self, payload: str) -> None:
        self._reject(payload, f"is not what {type(self).__name__} expects")

    def _reject_second_reply(self, payload: dict[str, Any]) -> None:
        self._reject(json.dumps(payload), "begins a second reply", "ask again")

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
