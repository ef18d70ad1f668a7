"""Regenerate core/data/tensorflow_ops.txt from the installed tensorflow package, which must have the GPU kernels.

Usage: python tools/tensorflow_ops.py
"""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import tensorflow as tf
from tensorflow.core.framework.kernel_def_pb2 import KernelDef
from tensorflow.core.framework.op_def_pb2 import OpDef, OpList
from tensorflow.python.client import pywrap_tf_session as c_api
from tensorflow.python.framework import kernels as registry

TABLE = Path(__file__).resolve().parent.parent / "core/data/tensorflow_ops.txt"
HEADER = f"""\
# The ops of TensorFlow {tf.__version__}, written by tools/tensorflow_ops.py. A line is NAME|INPUTS|OUTPUTS|KERNELS.
# An input or output is [&]TYPE[*COUNT]. & marks a reference. TYPE is a DataType number, or an attribute that holds a
# type or a list of types. COUNT is an attribute. An attribute's default follows it after =.
# The kernels are those that a GPU can use, best first, each LABEL/CONSTRAINTS/HOST. A constraint is ATTRIBUTE:TYPES.
# HOST lists the arguments that are in host memory, counted through the inputs and then the outputs.
"""

Constraints = dict[str, frozenset[int]]


def joined(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers))


def attribute(op: OpDef, name: str) -> str:
    """The attribute's name, with its default if it has one."""
    default = next((attr.default_value for attr in op.attr if attr.name == name), None)
    if default is None or (kind := default.WhichOneof("value")) is None:
        return name
    return f"{name}={joined(default.list.type if kind == 'list' else [getattr(default, kind)])}"


def argument(op: OpDef, arg: OpDef.ArgDef) -> str:
    type_attribute = arg.type_attr or arg.type_list_attr
    dtype = attribute(op, type_attribute) if type_attribute else str(arg.type)
    count = f"*{attribute(op, arg.number_attr)}" if arg.number_attr else ""
    return f"{'&' if arg.is_ref else ''}{dtype}{count}"


def merged(op: OpDef, rules: list[Constraints]) -> list[Constraints]:
    """Join the rules that differ only in the allowed types of one attribute, unless that holds a list."""
    for name in (attr.name for attr in op.attr if attr.type == "type"):
        groups: dict[object, Constraints] = {}
        for rule in rules:
            others = (name in rule, frozenset(item for item in rule.items() if item[0] != name))
            group = groups.setdefault(others, dict(rule))
            if name in rule:
                group[name] |= rule[name]
        rules = list(groups.values())
    return rules


def gpu_kernels(op: OpDef, kernels: list[KernelDef]) -> list[str]:
    names = [arg.name for arg in [*op.input_arg, *op.output_arg]]
    alike: dict[tuple[bool, int, str, str], list[Constraints]] = defaultdict(list)
    for kernel in kernels:
        host = joined(index for index, name in enumerate(names) if name in kernel.host_memory_arg)
        rule = {each.name: frozenset(each.allowed_values.list.type) for each in kernel.constraint}
        alike[kernel.device_type != "GPU", -kernel.priority, kernel.label, host].append(rule)

    def spelled(rule: Constraints) -> str:
        return ";".join(f"{attribute(op, name)}:{joined(sorted(types))}" for name, types in sorted(rule.items()))

    return [
        f"{label}/{constraints}/{host}"
        for (_, _, label, host), rules in sorted(alike.items())
        for constraints in sorted(map(spelled, merged(op, rules)))
    ]


def main() -> None:
    kernels = defaultdict(list)
    for kernel in registry.get_all_registered_kernels().kernel:
        if kernel.device_type in ("GPU", "DEFAULT"):
            kernels[kernel.op].append(kernel)
    if not any(kernel.device_type == "GPU" for kernel in kernels["MatMul"]):
        raise SystemExit("This tensorflow package has no GPU kernels. Use the Linux wheel named tensorflow.")

    def line(op: OpDef) -> str:
        sides = [[argument(op, arg) for arg in args] for args in (op.input_arg, op.output_arg)]
        return "|".join([op.name, *map(" ".join, [*sides, gpu_kernels(op, kernels[op.name])])])

    ops = OpList.FromString(c_api.TF_GetBuffer(c_api.TF_GetAllOpList())).op
    TABLE.write_text(HEADER + "\n".join(sorted(map(line, ops))) + "\n")


if __name__ == "__main__":
    main()
