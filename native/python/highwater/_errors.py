"""The package's exception."""


class HighwaterError(Exception):
    """Bad input, or a question that cannot be answered. It is raised where the command would exit with 2."""

    # Tracebacks show the name under which users catch it.
    __module__ = "highwater"
