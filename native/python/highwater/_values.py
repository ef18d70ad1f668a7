"""The types of arguments and answers, and their text form, in which the compiled module and the command take them."""

import json
import os
from typing import Any, TypeAlias

StrPath: TypeAlias = str | os.PathLike[str]
# A number of bytes, or text with a unit, such as "24GiB".
Size: TypeAlias = int | str
# What the command prints with `--json`.
Answer: TypeAlias = dict[str, Any]


def as_text(value: int | str | None) -> str | None:
    return None if value is None else str(value)


def parse_answer(text: str | bytes) -> Answer:
    answer: Answer = json.loads(text)
    return answer
