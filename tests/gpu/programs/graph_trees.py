"""Makes compiled CUDA graphs branch after a replay, for which the allocator must restore its pool's earlier state.

It prints each round's result, and how often a state was restored. It needs no kernel compiler.
"""

import json

import torch
from torch._inductor import config, cudagraph_trees

config.triton.slow_path_cudagraph_asserts = True
ELEMENTS = 1 << 20


def graphed(function, outputs):
    def take_arguments(arguments):
        inputs = list(arguments)
        arguments.clear()
        return function(*inputs)

    options = {"device_index": 0, "is_backward": False, "is_inference": True, "stack_traces": [None] * outputs}
    return cudagraph_trees.cudagraphify_impl(take_arguments, [source], (), **options)


source = torch.ones(ELEMENTS, device="cuda")
trunk = graphed(lambda values: [values * 2 + 1, values * 3, values * 5], outputs=3)
branches = [graphed(lambda values, scale=scale: [values * scale + 1], outputs=1) for scale in [10, 100, 1000]]

results = []
for round_number, branch in enumerate([0, 0, 0, 1, 1, 1, 0, 2, 2, 2, 1, 0]):
    torch.compiler.cudagraph_mark_step_begin()
    source.fill_(round_number)
    passed_on, kept, dropped = trunk([source])
    del dropped
    arguments = [passed_on]
    del passed_on
    [result] = branches[branch](arguments)
    assert result.data_ptr() != kept.data_ptr()
    results.append([result.sum().item() / ELEMENTS, kept.sum().item() / ELEMENTS])
    # On every other round, PyTorch has to take the blocks from tensors that are still alive.
    if round_number % 2:
        del result, kept

restores = cudagraph_trees.get_container(0).tree_manager.debug_checkpointing_counter
print(json.dumps({"results": results, "restores": restores}))
