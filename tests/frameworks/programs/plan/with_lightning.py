"""Trains and validates a GPT under Lightning. The tests paste a plan's lines at the marks."""

import lightning
import torch
from measure import print_requests
from small_gpt import TOKENS, WORDS, Gpt, loss_of

# paste: With the imports


class LanguageModel(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.gpt = Gpt()

    def forward(self, tokens):
        return self.gpt(tokens)

    def training_step(self, tokens):
        return loss_of(self(tokens), tokens)

    def validation_step(self, tokens):
        loss_of(self.gpt(tokens), tokens)

    def configure_optimizers(self):
        return torch.optim.AdamW(
            self.parameters(),
            # paste: In the optimizer's arguments
        )

    # paste: As a method of the LightningModule


module = LanguageModel()
# paste: Once the model is built
loader = torch.utils.data.DataLoader(torch.randint(WORDS, (64, TOKENS)), batch_size=8)
trainer = lightning.Trainer(
    max_steps=2,
    num_sanity_val_steps=1,
    logger=False,
    enable_progress_bar=False,
    # paste: In Trainer(
)
trainer.fit(module, loader, loader)
print_requests()
