"""How the script says that it cannot run a model."""


class Refusal(Exception):
    """Its text is a sentence that the command shows in place of a result."""


def summary_of(error: BaseException) -> str:
    """The first line of the error that began a chain. Transformers wraps it in paragraphs of advice."""
    while error.__cause__ is not None:
        error = error.__cause__
    first_line = str(error).strip().partition("\n")[0]
    return first_line.rstrip(".") or type(error).__name__
