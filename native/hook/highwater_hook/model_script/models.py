"""Builds the language model that a config describes. The dry run leaves its weights unwritten."""

import enum
from typing import Any

import torch
import transformers

from .refusal import Refusal, summary_of

# What models call a table that has one row for each position.
POSITION_TABLES = {"wpe", "position_embeddings", "embed_positions", "positions_embed", "pos_encoding"}


class Kind(enum.Enum):
    """Each value is the class of Transformers that builds such a model."""

    CAUSAL = "AutoModelForCausalLM"
    MASKED = "AutoModelForMaskedLM"
    SEQ2SEQ = "AutoModelForSeq2SeqLM"
    MULTIMODAL = "AutoModelForImageTextToText"


def kind_of(config: Any) -> Kind:
    # One type can have several heads: BERT and BART each have a causal one, which is not their usual one.
    if getattr(config, "is_encoder_decoder", False):
        if type(config) in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING:
            return Kind.SEQ2SEQ
    elif type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False):
        return Kind.MASKED
    elif type(config.get_text_config()) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return Kind.CAUSAL
    elif type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return Kind.MULTIMODAL
    raise Refusal(
        f'--model takes causal, masked and seq2seq language models, and the type "{config.model_type}" is none of '
        "these. Plan a script that runs it"
    )


def build_model(config: Any, kind: Kind) -> Any:
    """Builds it on the CPU in the config's own dtype, which is where `from_pretrained` would leave it."""
    dtype = dtype_of(config) or dtype_of(config.get_text_config(decoder=True)) or torch.float32
    if kind is Kind.CAUSAL:
        config = config.get_text_config()
    try:
        # Unlike `from_config`, this has the same keyword in every version of Transformers.
        torch.set_default_dtype(dtype)
        model = getattr(transformers, kind.value).from_config(config, trust_remote_code=False)
    except Exception as error:
        # Each model checks its config in its own way.
        raise Refusal(f"Transformers cannot build a model from this config: {summary_of(error)}") from error
    finally:
        torch.set_default_dtype(torch.float32)
    if kind is Kind.MULTIMODAL:
        keep_only_text(model)
    return model


def dtype_of(config: Any) -> Any:
    # Older versions of Transformers have the second name.
    return vars(config).get("dtype") or vars(config).get("torch_dtype")


def keep_only_text(model: Any) -> None:
    """Removes the other encoders from a model whose text part has no class of its own, as in Qwen2-VL."""
    decoder = model.get_decoder()
    if decoder is model or decoder is model.base_model:
        raise Refusal(
            f"the text part of {type(model).__name__} cannot be run alone. Plan a script that runs the whole model"
        )
    for name, part in list(model.base_model.named_children()):
        if decoder not in part.modules() and part is not model.get_output_embeddings():
            delattr(model.base_model, name)


def require_positions(model: Any, length: int) -> None:
    """A real card would fail on a position beyond the table, but the virtual one checks no index."""
    limits = []
    for name, module in model.named_modules():
        if name.rpartition(".")[2] in POSITION_TABLES and isinstance(module, torch.nn.Embedding):
            # BART's positions begin at an offset, and RoBERTa's after the row for padding.
            first_row = getattr(module, "offset", 0) if module.padding_idx is None else module.padding_idx + 1
            limits.append(module.num_embeddings - first_row)
    for name, buffer in model.named_buffers():
        if name.rpartition(".")[2] in POSITION_TABLES and buffer.dim() == 2:
            limits.append(len(buffer))
    if limits and length > min(limits):
        raise Refusal(
            f"this model has positions for {min(limits)} tokens, so it cannot take {length}. "
            f"Give --seq {min(limits)} or less"
        )


def example_tokens(model: Any, length: int) -> Any:
    return torch.arange(length) % model.get_input_embeddings().weight.shape[0]
