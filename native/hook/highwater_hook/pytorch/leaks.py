"""Asks who keeps the blocks of each line whose memory grows. The command later decides which of them leak."""

import time
from typing import Any

import torch

from ..instances import find_instances
from ..keepers import Keeper, collector_paused, find_keeper
from ..notes import KeeperNotes
from ..session import Session
from .chores import Chore
from .steps import StepKind
from .tensors import block_address, dense_tensor
from .tracker import GrowingBlock, Tracker

# Memory is compared after each of the first steps, and then whenever the number of steps has doubled.
FIRST_COMPARED_STEPS = 4
# What grows between the first two comparisons may only be warming up.
WARM_UP_COMPARISONS = 2
# A search takes several passes over all of the program's objects.
MAX_SEARCHES_AT_ONCE = 4
MAX_SEARCHES = 16
MAX_GRAPH_NODES = 200_000


class LeakWatch:
    def __init__(self, session: Session, tracker: Tracker) -> None:
        self.session = session
        self.tracker = tracker
        self.searched_stacks: set[int] = set()
        self.comparing = Chore()
        self.comparison_count = 0
        self.highest_steps: dict[StepKind, int] = {}
        # Autograd numbers its nodes as it makes them. These were made between the first comparison and the latest.
        self.old_nodes = range(0)

    def on_step(self, kind: StepKind, number: int) -> None:
        is_power_of_two = number.bit_count() == 1
        if number > FIRST_COMPARED_STEPS and not is_power_of_two:
            return
        # Each evaluation or rollout counts its steps from 1 again, and there may be one after every training step.
        is_new_number = number > self.highest_steps.get(kind, 0)
        if is_new_number:
            self.highest_steps[kind] = number
        if is_new_number or self.comparing.is_due():
            with self.comparing.timed():
                self.compare()

    def compare(self) -> None:
        if len(self.searched_stacks) >= MAX_SEARCHES:
            return
        with collector_paused(), torch._C.DisableTorchFunction():
            growing = self.tracker.growing_blocks()
            now_ns = time.time_ns()
            if self.comparison_count >= WARM_UP_COMPARISONS:
                unexplained = [block for block in growing if block.stack not in self.searched_stacks]
                self.explain(unexplained, now_ns)
        next_node = torch._C._autograd._get_sequence_nr()
        first_node = self.old_nodes.start if self.comparison_count else next_node
        self.old_nodes = range(first_node, next_node)
        self.comparison_count += 1

    def explain(self, blocks: list[GrowingBlock], now_ns: int) -> None:
        if not blocks:
            return
        tensors = tensors_by_address({block.address for block in blocks})
        graph_keeper: Keeper | None = None
        search_count = 0
        for block in blocks:
            keeper = None
            if block.address in tensors and search_count < MAX_SEARCHES_AT_ONCE:
                search_count += 1
                self.searched_stacks.add(block.stack)
                keeper = find_keeper([tensors.pop(block.address)])
            elif block.address not in tensors and block.is_saved_for_backward:
                graph_keeper = graph_keeper or self.find_graph_keeper()
                self.searched_stacks.add(block.stack)
                keeper = graph_keeper
            if keeper is not None:
                notes = KeeperNotes(
                    time_ns=now_ns, device=block.device, address=block.address, kind=keeper.kind, path=keeper.path
                )
                self.session.notes.keepers.append(notes)

    def find_graph_keeper(self) -> Keeper:
        """Names what holds the graph of a step that is long over."""
        holder = tensor_with_nodes(self.old_nodes)
        keeper = find_keeper(holder) if holder else None
        if keeper is not None and keeper.kind == "cycle":
            return keeper
        return Keeper("autograd-graph", "" if keeper is None else keeper.path)


def tensors_by_address(addresses: set[int]) -> dict[int, Any]:
    """A tensor for each of these blocks that Python can reach. A view is taken before its base, which it keeps alive."""
    tensors: dict[int, Any] = {}
    for value in find_instances(torch.Tensor):
        tensor = dense_tensor(value)
        address = None if tensor is None else block_address(tensor)
        if address in addresses and (address not in tensors or tensor._is_view()):
            tensors[address] = value
    return tensors


def has_graph(tensor: Any) -> bool:
    try:
        return type(tensor) is torch.Tensor and not tensor.is_leaf
    except RuntimeError:
        # Autograd refuses to speak of some views whose base has been changed in place.
        return False


def tensor_with_nodes(sequence_numbers: range) -> list[Any]:
    """A list of the oldest tensor whose graph has one of these nodes. It is empty if there is no such tensor."""
    tensors = [tensor for tensor in find_instances(torch.Tensor) if has_graph(tensor)]
    tensors.sort(key=lambda tensor: tensor.grad_fn._sequence_nr())
    visited: set[Any] = set()
    for tensor in tensors:
        pending = [tensor.grad_fn]
        while pending and len(visited) < MAX_GRAPH_NODES:
            node = pending.pop()
            if node is None or node in visited:
                continue
            if node._sequence_nr() in sequence_numbers:
                return [tensor]
            visited.add(node)
            pending += [next_node for next_node, _ in node.next_functions]
    return []
