"""The `%%highwater` magic, which records a cell. Every `import highwater` loads this module, so it imports late."""

import functools
import keyword
import sys
from typing import Any


def running_shell() -> Any:
    """IPython's shell, or None outside IPython. This never imports it."""
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_ipython() if get_ipython is not None else None


def register_if_in_ipython() -> None:
    shell = running_shell()
    if shell is not None:
        load_ipython_extension(shell)


def load_ipython_extension(shell: Any) -> None:
    """Adds `%%highwater`. IPython calls this for `%load_ext highwater`."""

    @functools.wraps(record_cell)
    def highwater(line: str, cell: str) -> object:
        return record_cell(shell, line, cell)

    shell.register_magic_function(highwater, magic_kind="cell", magic_name="highwater")


def record_cell(shell: Any, line: str, cell: str) -> object:
    """Records this cell's tensors, and shows the recording, even if the cell fails.

    `%%highwater NAME` also keeps the recording in the variable NAME.
    """
    from IPython.core.error import UsageError
    from IPython.display import display

    from ._region import record

    name = line.partition("#")[0].strip()
    if name and (not name.isidentifier() or keyword.iskeyword(name)):
        raise UsageError(f"{name!r} is not a variable's name. Write %%highwater or %%highwater NAME.")
    statements, last_expression = compile_cell(shell, cell)

    recording = None
    value = None
    try:
        with record() as recording:
            exec(statements, shell.user_global_ns, shell.user_ns)  # noqa: S102 - This is the user's cell.
            if last_expression is not None:
                value = eval(last_expression, shell.user_global_ns, shell.user_ns)
    finally:
        if recording is not None:
            if name:
                shell.user_ns[name] = recording
            display(recording)
    return None if cell.rstrip().endswith(";") else value


def compile_cell(shell: Any, cell: str) -> tuple[Any, Any]:
    """Returns the code of the cell's statements, and that of the expression that it ends in, if there is one."""
    import ast
    import linecache

    # The blank line stands for the magic's own, so that lines have the numbers that the notebook shows.
    leading_blank_lines = cell[: len(cell) - len(cell.lstrip())].count("\n")
    source = "\n" * (1 + leading_blank_lines) + shell.transform_cell(cell)
    # The kernel's own name for a cell is a number in a temporary folder, which would tell the reader nothing.
    file_name = f"In[{len(shell.history_manager.input_hist_raw) - 1}]"
    linecache.cache[file_name] = (len(source), None, source.splitlines(keepends=True), file_name)

    module = shell.transform_ast(shell.compile.ast_parse(source, filename=file_name))
    last_expression = None
    if module.body and isinstance(module.body[-1], ast.Expr):
        last_expression = shell.compile(ast.Expression(module.body.pop().value), file_name, "eval")
    return shell.compile(module, file_name, "exec"), last_expression
