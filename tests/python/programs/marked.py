"""Has three phases on the device that its argument names. The first is marked before PyTorch is imported."""

import sys

import highwater

MIB = 1 << 20


def main(device):
    highwater.mark("load")
    import torch

    kept = torch.empty(2 * MIB, dtype=torch.uint8, device=device)
    for _ in range(50):
        highwater.mark("train")
        kept.new_empty(40 * MIB)
        highwater.mark("eval")
        kept.new_empty(20 * MIB)


main(sys.argv[1])
