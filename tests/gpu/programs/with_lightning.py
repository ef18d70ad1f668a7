"""Trains a ResNet-18 under Lightning, with a data loader that has workers: `with_lightning.py [STEPS]`."""

import sys

import lightning
import torch
import torchvision
from figures import make_deterministic, print_figures

BATCH = 32


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.resnet = torchvision.models.resnet18(num_classes=10)
        self.losses = []

    def training_step(self, batch):
        images, labels = batch
        loss = torch.nn.functional.cross_entropy(self.resnet(images), labels)
        self.losses.append(loss.item())
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01, momentum=0.9)


steps = int(sys.argv[1]) if len(sys.argv) > 1 else 8
torch.manual_seed(0)
make_deterministic()
data = torch.utils.data.TensorDataset(torch.randn(BATCH * steps, 3, 160, 160), torch.randint(10, (BATCH * steps,)))
loader = torch.utils.data.DataLoader(data, batch_size=BATCH, num_workers=2, pin_memory=True)
model = Classifier()
quiet = {"enable_progress_bar": False, "enable_checkpointing": False, "logger": False}
lightning.Trainer(max_epochs=1, accelerator="gpu", devices=1, precision="bf16-mixed", **quiet).fit(model, loader)
print_figures(model, losses=model.losses)
