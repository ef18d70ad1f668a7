"""Runs a model as `generate` does by default, until its KV cache holds the whole length."""

from typing import Any

import torch

from .models import Kind, example_tokens

# The cache is copied as it grows, and a few tokens show what that does to the allocator.
DECODED_TOKENS = 2


def infer(model: Any, kind: Kind, batch_size: int, length: int) -> None:
    model.to("cuda").eval()
    tokens = example_tokens(model, length).repeat(batch_size, 1).to("cuda")
    if kind is Kind.MASKED:
        with torch.no_grad():
            model(input_ids=tokens, attention_mask=torch.ones_like(tokens))
        return

    # Not every model can be asked for the last token's logits alone.
    head = model.get_output_embeddings()
    if head is not None:
        head.register_forward_pre_hook(keep_last_token)
    # The longest prompt has the highest peak, but leaves no position to decode, so that takes a second call.
    generate(model, kind, tokens, decoded_count=0)
    if length > DECODED_TOKENS:
        generate(model, kind, tokens, DECODED_TOKENS)


def keep_last_token(_head: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    hidden_states, *others = arguments
    return (hidden_states[..., -1:, :], *others)


def generate(model: Any, kind: Kind, tokens: Any, decoded_count: int) -> None:
    """Fills the cache with as many tokens as there are, the last of them by decoding."""
    prompt = tokens[:, : tokens.shape[1] - decoded_count]
    if kind is Kind.SEQ2SEQ:
        # `generate` would lengthen a decoder's prompt that did not begin with its start token.
        inputs = {"input_ids": tokens, "decoder_input_ids": prompt, "decoder_start_token_id": int(prompt[0, 0])}
    else:
        inputs = {"input_ids": prompt}
    model.generate(
        **inputs,
        attention_mask=torch.ones_like(inputs["input_ids"]),
        # The last new token never enters the cache.
        max_new_tokens=decoded_count + 1,
        eos_token_id=None,
        do_sample=False,
        num_beams=1,
        use_cache=True,
    )
