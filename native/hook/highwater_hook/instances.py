"""Finds a program's objects, without keeping any of them alive."""

import gc
from collections.abc import Iterator
from itertools import chain, compress, repeat, starmap
from typing import Any


def find_instances(*classes: type) -> list[Any]:
    """Returns every live object of these classes. It does the work of this code:

        objects = gc.get_objects()
        found = [candidate for candidate in objects if issubclass(type(candidate), classes)]
        objects.clear()

    Another thread could run in the middle of that, and fail because `objects` refers to something that it is still
    building. So each of the three lines is a lazy iterator here, and one call into C runs them all.
    """
    objects: list[Any] = []
    # `starmap(function, [()])` calls the function once, and `filter(None, ...)` drops a result of None.
    collect: Iterator[Any] = filter(None, map(objects.extend, starmap(gc.get_objects, [()])))
    is_wanted = map(issubclass, map(type, objects), repeat(classes))
    select = compress(objects, is_wanted)
    # The list holds itself, so it would otherwise keep every tensor alive until the next collection.
    clear: Iterator[Any] = filter(None, starmap(objects.clear, [()]))
    return list(chain(collect, select, clear))
