"""What `torch.compile(mode="reduce-overhead")` asks of an allocator, beyond private pools.

Its CUDA graphs share one pool. A replay makes no requests, so before a new graph is captured after a replayed one, the
pool is put back as it was when that one was captured. The blocks that are restored in this way belong to storages that
have no deleter. PyTorch would give them one. We watch them instead, and free a block once its storage is gone.
"""

import ctypes
import gc
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

PoolId = tuple[int, int]
BlockVisitor = ctypes.CFUNCTYPE(None, ctypes.c_uint64, ctypes.c_uint64, ctypes.c_uint64)


class CPoolId(ctypes.Structure):
    _fields_ = (("graph", ctypes.c_uint64), ("user", ctypes.c_uint64))


class PoolBlock(NamedTuple):
    address: int
    size: int
    stream: int


class PoolCheckpoint(NamedTuple):
    pool: PoolId
    blocks: list[PoolBlock]


class RestoredBlock(NamedTuple):
    device: int
    size: int
    # This is a `StorageWeakRef`, or None if PyTorch is about to free the block by its address.
    storage: Any


class GraphTrees:
    def __init__(self, library: ctypes.CDLL) -> None:
        self.library = library
        self.restored: dict[int, RestoredBlock] = {}

    def replace_functions(self) -> None:
        raw_delete = torch._C._cuda_cudaCachingAllocator_raw_delete
        free_storage = torch._C._free_And_Remove_DeleterFn
        has_deleter = torch._C._has_Standard_Deleter

        # torch.compile hashes these, so they must be plain functions.
        def get_checkpoint(device: int, pool: PoolId) -> PoolCheckpoint:
            return PoolCheckpoint(pool, self.live_blocks(device, pool))

        def set_checkpoint(device: int, checkpoint: PoolCheckpoint, _stale: object, storages: Sequence[int]) -> None:
            self.restore(device, checkpoint, storages)

        def are_live(device: int, pool: PoolId, addresses: set[int]) -> bool:
            if {block.address for block in self.live_blocks(device, pool)} == addresses:
                return True
            # PyTorch would do this next, and then ask for a snapshot, which it refuses for any allocator but its own.
            gc.collect()
            return {block.address for block in self.live_blocks(device, pool)} == addresses

        def delete_any_block(address: int) -> None:
            if address in self.restored:
                self.free(address)
            else:
                raw_delete(address)

        def free_any_storage(storage: int) -> None:
            address = self.restored_address(storage)
            if address is None:
                free_storage(storage)
            else:
                self.free(address)

        def has_any_deleter(storage: int) -> bool:
            return self.restored_address(storage) is not None or bool(has_deleter(storage))

        torch._C._cuda_getCheckpointState = get_checkpoint
        torch._C._cuda_setCheckpointPoolState = set_checkpoint
        torch._C._cuda_checkPoolLiveAllocations = are_live
        torch._C._cuda_cudaCachingAllocator_raw_delete = delete_any_block
        torch._C._free_And_Remove_DeleterFn = free_any_storage
        torch._C._has_Standard_Deleter = has_any_deleter

    def live_blocks(self, device: int, pool: PoolId) -> list[PoolBlock]:
        for address, block in list(self.restored.items()):
            if block.storage is not None and block.storage.expired():
                self.free(address)
        blocks: list[PoolBlock] = []
        visitor = BlockVisitor(lambda *fields: blocks.append(PoolBlock(*fields)))
        self.library.highwater_torch_list_pool(device, CPoolId(*pool), visitor)
        return blocks

    def restore(self, device: int, checkpoint: PoolCheckpoint, storages: Sequence[int]) -> None:
        """`storages` are the addresses of the `StorageImpl` objects that still use the checkpoint's blocks."""
        from torch.multiprocessing.reductions import StorageWeakRef

        storage_by_address = {}
        for pointer in storages:
            storage = torch.UntypedStorage._new_with_weak_ptr(pointer)
            storage_by_address[storage.data_ptr()] = StorageWeakRef(storage)

        live = set(self.live_blocks(device, checkpoint.pool))
        for block in checkpoint.blocks:
            if block in live:
                continue
            fields = map(ctypes.c_uint64, block)
            if self.library.highwater_torch_restore_block(device, CPoolId(*checkpoint.pool), *fields) != 0:
                raise RuntimeError(self.library.highwater_last_error().decode())
            self.restored[block.address] = RestoredBlock(device, block.size, storage_by_address.get(block.address))

    def restored_address(self, storage: int) -> int | None:
        for address, block in self.restored.items():
            if block.storage is not None and block.storage.cdata == storage:
                return address
        return None

    def free(self, address: int) -> None:
        block = self.restored.pop(address)
        self.library.highwater_torch_free(ctypes.c_void_p(address), ctypes.c_size_t(block.size), block.device, None)
