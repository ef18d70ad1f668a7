"""Small vision models with random weights, as `torch.onnx.export` writes them. It needs torchvision and onnxscript."""

import io
from collections.abc import Callable
from typing import Any

import onnx
import torch
import torchvision
from reference_models import ModelWithInputs
from torch import nn
from torch.nn import functional

# Its sides are no multiples of 8, so the U-Net has to pad what it has upsampled.
UNET_IMAGE = (2, 3, 44, 36)
IMAGE = (2, 3, 64, 64)


def convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, activation: Any = nn.SiLU) -> Any:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), activation())


class UNet(nn.Module):  # type: ignore[misc]
    """It has each of the usual ways to upsample, to pad and to normalise."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            [
                nn.Sequential(nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"), nn.InstanceNorm2d(8), nn.PReLU()),
                nn.Sequential(nn.Conv2d(8, 16, 3, padding=1), nn.GroupNorm(4, 16), nn.LeakyReLU()),
                convolution(16, 16, activation=nn.ReLU),
            ]
        )
        self.bottom = convolution(16, 16, activation=nn.ELU)
        self.up = nn.ModuleList(
            [
                nn.ConvTranspose2d(16, 16, 2, stride=2),
                nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True),
                nn.ConvTranspose2d(16, 8, 3, stride=2, padding=1, output_padding=1),
            ]
        )
        self.merge = nn.ModuleList([convolution(32, 16), convolution(32, 16), convolution(16, 2, kernel=1)])

    def forward(self, image: Any) -> Any:
        features = image
        skips = []
        for layer in self.down:
            skips.append(layer(features))
            features = functional.max_pool2d(skips[-1], 2)
        features = self.bottom(features)
        for up, merge, skip in zip(self.up, self.merge, reversed(skips), strict=True):
            features = up(features)
            missing = [0, skip.shape[3] - features.shape[3], 0, skip.shape[2] - features.shape[2]]
            features = merge(torch.cat([skip, functional.pad(features, missing)], 1))
        return functional.interpolate(features, size=(50, 50), mode="bicubic")


class Detector(nn.Module):  # type: ignore[misc]
    """A backbone, a pyramid of pools, a neck, and heads that decode boxes on a grid, in the manner of YOLO."""

    BINS = 4
    CLASSES = 5

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(convolution(3, 8, stride=2), convolution(8, 16, stride=2, activation=nn.Mish))
        self.half_block = convolution(8, 8)
        self.deep = convolution(24, 16, stride=2)
        self.pyramid = convolution(48, 16, kernel=1)
        self.heads = nn.ModuleList(nn.Conv2d(inputs, 4 * self.BINS + self.CLASSES, 1) for inputs in [40, 16])

    def forward(self, image: Any) -> Any:
        kept, passed = self.stem(image).chunk(2, 1)
        fine = torch.cat([kept, passed, passed + self.half_block(passed)], 1)
        pools = [self.deep(fine)]
        for _ in range(2):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        coarse = self.pyramid(torch.cat(pools, 1))
        fine = torch.cat([fine, functional.interpolate(coarse, scale_factor=2.0)], 1)
        return torch.cat([self.decode(self.heads[0](fine), 4), self.decode(self.heads[1](coarse), 8)], 2)

    def decode(self, head: Any, stride: int) -> Any:
        batch, _, height, width = head.shape
        rows, columns = torch.meshgrid(torch.arange(height) + 0.5, torch.arange(width) + 0.5, indexing="ij")
        centres = torch.stack([columns, rows]).view(1, 2, -1)
        bins, classes = head.flatten(2).split([4 * self.BINS, self.CLASSES], 1)
        distances = (bins.view(batch, 4, self.BINS, -1).softmax(2) * torch.arange(self.BINS).view(-1, 1)).sum(2)
        boxes = torch.cat([centres - distances[:, :2], centres + distances[:, 2:]], 1) * stride
        scores = classes.sigmoid()
        return torch.cat([boxes, scores, scores.amax(1, keepdim=True)], 1)


def vision_transformer() -> Any:
    model = torchvision.models.VisionTransformer(64, 16, num_layers=2, num_heads=4, hidden_dim=32, mlp_dim=64)
    # Its head starts as zeros, which would hide any error.
    nn.init.normal_(model.heads.head.weight)
    return model


MODELS: dict[str, Callable[[], Any]] = {
    "mobilenet": torchvision.models.mobilenet_v3_small,
    "unet": UNet,
    "vit": vision_transformer,
    "detector": Detector,
}


def exported(name: str, dynamo: bool) -> ModelWithInputs:
    torch.manual_seed(0)
    model = MODELS[name]()
    image = torch.randn(UNET_IMAGE if name == "unet" else IMAGE)
    # With their first statistics, the batch norms would let the activations die out.
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = None
    model.train()(torch.randn(16, *image.shape[1:]))

    if dynamo:
        shapes = [{0: "batch"}]
        program = torch.onnx.export(model.eval(), (image,), input_names=["image"], dynamic_shapes=shapes, verbose=False)
        return ModelWithInputs(program.model_proto, {"image": image.numpy()})
    file = io.BytesIO()
    axes = {"image": {0: "batch"}}
    torch.onnx.export(model.eval(), (image,), file, input_names=["image"], dynamic_axes=axes, dynamo=False)
    return ModelWithInputs(onnx.load_from_string(file.getvalue()), {"image": image.numpy()})
