"""The remedies that cannot be applied, whose effect the plan works out from a recording."""

from . import optimizers
from .lines import Lines, Place
from .survey import OptimizerFacts
from .trial import CHUNKED_LOSS, EIGHT_BIT_OPTIMIZER, TRIAL

# The optimizers that bitsandbytes has with 8-bit state.
EIGHT_BIT_VERSIONS = ("Adam", "AdamW", "SGD", "Adagrad", "RMSprop")

CHUNKED_LOSS_LINES = """\
# With the imports:
import torch.utils.checkpoint

# In place of the output layer and the loss. `head` is that layer, and `hidden` is its input:
def chunk_loss(hidden, labels):
    return torch.nn.functional.cross_entropy(head(hidden), labels, reduction="sum")
chunks = zip(hidden.flatten(0, -2).chunk(8), labels.flatten().chunk(8))
losses = [torch.utils.checkpoint.checkpoint(chunk_loss, *chunk, use_reentrant=False) for chunk in chunks]
loss = sum(losses) / (labels != -100).sum()"""


def obstacle_to_eight_bits(optimizer: OptimizerFacts) -> str | None:
    if optimizers.is_quantized(optimizer):
        return "The optimizer's state is already quantized."
    if optimizer.name not in EIGHT_BIT_VERSIONS:
        return f"{optimizer.name} has no 8-bit version."
    if optimizer.name == "SGD" and not optimizer.options.get("momentum"):
        return "SGD without momentum has no state."
    return None


def lines() -> dict[str, str]:
    by_name = {CHUNKED_LOSS: chunked_loss_lines()}
    for optimizer in TRIAL.survey.optimizers:
        if obstacle_to_eight_bits(optimizer) is None:
            by_name.setdefault(EIGHT_BIT_OPTIMIZER, eight_bit_lines(optimizer.name))
    return by_name


def eight_bit_lines(name: str) -> str:
    if TRIAL.is_optimizer_from_trainer and name == "AdamW":
        return training_argument('optim="adamw_bnb_8bit",  # This needs the package bitsandbytes.')
    return (
        "# With the imports:\nimport bitsandbytes\n\n"
        f"# In place of torch.optim.{name}, with the same arguments but for `fused` and `foreach`:\n"
        f"bitsandbytes.optim.{name}8bit"
    )


def chunked_loss_lines() -> str:
    model = TRIAL.survey.model
    if TRIAL.dialect == "trainer" and model is not None and model.is_from_transformers:
        return training_argument("use_liger_kernel=True,  # This needs the package liger-kernel to know the model.")
    return CHUNKED_LOSS_LINES


def training_argument(line: str) -> str:
    argument = Lines()
    argument.add(Place.TRAINING_ARGUMENTS, line)
    return argument.text()
