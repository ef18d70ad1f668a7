"""Trains a ResNet, whose blocks lie in several stages. The tests paste a plan's lines at the marks."""

import contextlib

import torch
import torchvision
from measure import print_requests

# paste: With the imports

model = torchvision.models.resnet18(num_classes=10)
# paste: Once the model is built
model.cuda()
optimizer = torch.optim.Adam(
    model.parameters(),
    # paste: In the optimizer's arguments
)
images = torch.empty(32, 3, 128, 128, device="cuda")
labels = torch.randint(10, (32,), device="cuda")
for _ in range(2):
    with contextlib.nullcontext():  # replace: Around the forward pass
        loss = torch.nn.functional.cross_entropy(model(images), labels)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print_requests()
