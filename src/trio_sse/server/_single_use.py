"""Noticing a source that is served twice, as a spent one would pass for an empty answer."""

import contextlib
import weakref

SPENT = (
    "this source has already been served, and can be read only once; make a new one for each "
    "request, or pass the generator function instead of calling it"
)

# By identity and for the whole process: two responses can be given one generator.
_used: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()


def note_use(source: object) -> bool:
    """Remember `source` for as long as it lives, and return whether it was used before."""
    if id(source) in _used:
        return True
    with contextlib.suppress(TypeError):  # It takes no weak reference.
        _used[id(source)] = source
    return False


def claim(source: object) -> None:
    if note_use(source):
        raise RuntimeError(SPENT)
