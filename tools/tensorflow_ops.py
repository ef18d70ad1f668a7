"""Regenerate core/data/tensorflow_ops.txt from the installed tensorflow package.

Usage: python tools/tensorflow_ops.py
"""

from pathlib import Path

import tensorflow as tf
from tensorflow.core.framework.op_def_pb2 import OpDef, OpList
from tensorflow.python.client import pywrap_tf_session as c_api

TABLE = Path(__file__).resolve().parent.parent / "core/data/tensorflow_ops.txt"
HEADER = f"""\
# The outputs of each op of TensorFlow {tf.__version__}, written by tools/tensorflow_ops.py.
# An output is [&]TYPE[*COUNT]. & marks a reference. TYPE is a DataType number, or an attribute that holds a type or a
# list of types. COUNT is an attribute. An attribute's default follows it after =.
"""


def attribute(op: OpDef, name: str) -> str:
    """The attribute's name, with its default if it has one."""
    default = next(attr for attr in op.attr if attr.name == name).default_value
    kind = default.WhichOneof("value")
    if kind is None:
        return name
    numbers = default.list.type if kind == "list" else [getattr(default, kind)]
    return f"{name}={','.join(map(str, numbers))}"


def output(op: OpDef, arg: OpDef.ArgDef) -> str:
    type_attribute = arg.type_attr or arg.type_list_attr
    dtype = attribute(op, type_attribute) if type_attribute else str(arg.type)
    count = f"*{attribute(op, arg.number_attr)}" if arg.number_attr else ""
    return f"{'&' if arg.is_ref else ''}{dtype}{count}"


def main() -> None:
    ops = OpList.FromString(c_api.TF_GetBuffer(c_api.TF_GetAllOpList())).op
    lines = sorted(" ".join([op.name, *(output(op, arg) for arg in op.output_arg)]) for op in ops)
    TABLE.write_text(HEADER + "\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
