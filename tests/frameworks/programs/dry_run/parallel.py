"""Trains 64 MiB of parameters on several GPUs, in the way that the argument names."""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn


def train(model):
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    while True:
        model(torch.randn(64, 2048, device="cuda")).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def check_collectives():
    size = dist.get_world_size()
    tokens = torch.tensor([5], device="cuda")
    dist.all_reduce(tokens)
    lengths = torch.empty(size, dtype=torch.long, device="cuda")
    dist.all_gather_into_tensor(lengths, torch.tensor([7], device="cuda"))
    names = [None] * size
    dist.all_gather_object(names, {"rank": "first"}, group=dist.new_group(backend="gloo"))
    assert (tokens.item(), lengths.tolist(), names) == (5 * size, [7] * size, [{"rank": "first"}] * size)
    # This is how FSDP2 gathers weights of mixed types. Copying them would fill the host.
    packed = torch.empty(16 << 20, dtype=torch.uint8, device="cuda")
    packed[0] = 1
    dist.all_gather_into_tensor(packed, packed[: len(packed) // size])
    assert packed[len(packed) // size].item() == 0
    dist.barrier()
    print("world", size, flush=True)


def main(rank, way):
    model = nn.Sequential(*(nn.Linear(2048, 2048, bias=False) for _ in range(4)))
    if way == "data-parallel":
        train(nn.DataParallel(model.cuda()))
    dist.init_process_group("nccl")
    torch.cuda.set_device(rank)
    check_collectives()
    if way == "fsdp":
        from torch.distributed.fsdp import FullyShardedDataParallel
        from torch.distributed.fsdp.wrap import ModuleWrapPolicy

        train(FullyShardedDataParallel(model, auto_wrap_policy=ModuleWrapPolicy({nn.Linear}), device_id=rank))
    if way == "fsdp2":
        from torch.distributed._composable.fsdp import fully_shard

        for module in (*model, model):
            fully_shard(module)
        train(model)
    train(nn.parallel.DistributedDataParallel(model.cuda(), device_ids=[rank], find_unused_parameters=True))


if __name__ == "__main__":
    if sys.argv[1] == "spawn":
        torch.multiprocessing.spawn(main, args=("ddp",), nprocs=torch.cuda.device_count())
    else:
        main(int(os.environ.get("LOCAL_RANK", "0")), sys.argv[1])
