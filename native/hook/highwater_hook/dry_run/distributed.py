"""Lets one process stand for a whole job: it is rank 0, and every other rank is taken to hold the same values."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

from .patching import wrap
from .settings import GPU_COUNT
from .storages import has_memory, storage_address, unseen
from .values import DeviceValues, is_large_float

FAKE_BACKEND = "fake"


def install(values: DeviceValues) -> None:
    if not dist.is_available():
        return
    collectives = AlikeRanks(values)
    replacements: dict[str, Callable[..., Any]] = {
        "init_process_group": init_fake_group,
        "_new_process_group_helper": create_fake_group,
        "all_reduce": collectives.reduce,
        "reduce": collectives.reduce,
        "all_gather": collectives.gather_into_list,
        "gather": collectives.gather_to_first_rank,
        "all_gather_into_tensor": collectives.gather_into_tensor,
        "all_to_all_single": collectives.exchange,
    }
    for name, replacement in replacements.items():
        wrap(distributed_c10d, name, replacement)
        if hasattr(dist, name):
            setattr(dist, name, getattr(distributed_c10d, name))
    wrap(torch.nn.parallel.DistributedDataParallel, "__init__", init_ddp)
    # It binds the function by name when it is imported, which has happened already.
    if hasattr(dist.device_mesh, "init_process_group"):
        dist.device_mesh.init_process_group = dist.init_process_group


def named_arguments(
    function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> dict[str, Any]:
    bound = inspect.signature(function).bind(*arguments, **keywords)
    bound.apply_defaults()
    return dict(bound.arguments)


def call_once(collective: Callable[..., Any], named: dict[str, Any]) -> Any:
    """Under a function mode, a collective calls itself again by its name, which would repeat its replacement too."""
    with torch._C.DisableTorchFunction():
        return collective(**named)


def init_fake_group(initialize: Callable[..., None], *arguments: Any, **keywords: Any) -> None:
    # Importing this registers the fake backend.
    from torch.testing._internal.distributed.fake_pg import FakeStore

    world_size = named_arguments(initialize, arguments, keywords)["world_size"]
    if world_size < 1:
        world_size = int(os.environ.get("WORLD_SIZE", GPU_COUNT))
    initialize(FAKE_BACKEND, rank=0, world_size=world_size, store=FakeStore())


def create_fake_group(create: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """A subgroup may name a backend of its own, which would wait for the other ranks."""
    named = named_arguments(create, arguments, keywords)
    named["backend"] = dist.Backend(FAKE_BACKEND)
    for option in ("pg_options", "backend_options", "device_id"):
        if option in named:
            named[option] = None
    return create(**named)


def finished_future(value: Any) -> Any:
    future = torch.futures.Future()
    future.set_result(value)
    return future


class BucketReducer:
    """DDP's own reduction needs a result, which the fake backend does not give. This hook takes its place.

    DDP accepts only one hook, so one that the program registers later is called from this one.
    """

    def __init__(self, group: Any) -> None:
        self.group = group
        self.program_hook: Callable[[Any], Any] | None = None

    def register_program_hook(self, state: Any, hook: Callable[[Any, Any], Any]) -> None:
        self.program_hook = functools.partial(hook, state)

    # DDP checks these annotations.
    def reduce(self, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
        if self.program_hook is not None:
            return self.program_hook(bucket)
        # This moves nothing, but it counts among the step's collectives.
        self.group.allreduce([bucket.buffer()])
        return finished_future(bucket.buffer())


def init_ddp(initialize: Callable[..., None], ddp: Any, *arguments: Any, **keywords: Any) -> None:
    initialize(ddp, *arguments, **keywords)
    if not getattr(ddp, "_comm_hooks", None):
        reducer = BucketReducer(ddp.process_group)
        ddp.register_comm_hook(reducer, BucketReducer.reduce)
        ddp.register_comm_hook = reducer.register_program_hook


def is_packed_weights(source: Any, target: Any) -> bool:
    """FSDP2 gathers weights of several types as bytes, within one buffer. They are floats, and so have no values."""
    with unseen():
        return has_memory(source) and source.dtype == torch.uint8 and storage_address(source) == storage_address(target)


class AlikeRanks:
    """The fake backend moves no data. These fill in what each collective would give, on the CPU or on the device."""

    def __init__(self, values: DeviceValues) -> None:
        self.values = values

    def reduce(self, collective: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        named = named_arguments(collective, arguments, keywords)
        tensor = named["tensor"]
        work = call_once(collective, named)
        with unseen():
            if named["op"] == dist.ReduceOp.SUM and self.has_values(tensor) and tensor.dtype != torch.bool:
                self.values.on_host(tensor).mul_(dist.get_world_size(named["group"]))
        # Hooks that compress gradients go on from the result of this work.
        return work and torch._C._distributed_c10d._create_work_from_future(finished_future([tensor]))

    def gather_into_list(self, collective: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        named = named_arguments(collective, arguments, keywords)
        work = call_once(collective, named)
        for target in named["tensor_list"]:
            self.repeat(named["tensor"], target)
        return work

    def gather_to_first_rank(self, collective: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        named = named_arguments(collective, arguments, keywords)
        work = call_once(collective, named)
        for target in named["gather_list"] or []:
            self.repeat(named["tensor"], target)
        return work

    def gather_into_tensor(self, collective: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        named = named_arguments(collective, arguments, keywords)
        work = call_once(collective, named)
        if not is_packed_weights(named["input_tensor"], named["output_tensor"]):
            self.repeat(named["input_tensor"], named["output_tensor"])
        return work

    def exchange(self, collective: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Every rank sends this one the same piece, which is the first of its input."""
        named = named_arguments(collective, arguments, keywords)
        work = call_once(collective, named)
        with unseen():
            piece_length = named["output"].numel() // dist.get_world_size(named["group"])
            self.repeat(named["input"].view(-1)[:piece_length], named["output"])
        return work

    def has_values(self, tensor: Any) -> bool:
        return has_memory(tensor) and not is_large_float(tensor) and self.values.holds_values(tensor)

    def repeat(self, source: Any, target: Any) -> None:
        """Fills `target` with as many copies of `source` as it holds."""
        with unseen():
            if not has_memory(target) or is_large_float(target):
                return
            if not self.has_values(source) or target.numel() % source.numel():
                self.values.give_up(target)
                return
            copies = self.values.on_host(source).flatten().repeat(target.numel() // source.numel())
            self.values.set_origin(target, self.values.origin_of([source]))
            self.values.on_host(target).copy_(copies.view(target.shape))
