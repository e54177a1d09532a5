"""The training losses of the three kinds of model."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Int

from dlmjax.models.transformer import Transformer
from dlmjax.training.alphabet import END_ID, MASK_ID, RIGHT_STEP_ID, WRONG_STEP_ID

Tokens = Int[Array, "width"]


def example_loss(
    model: Transformer, canvas: int, tokens: Tokens, prompt_length: Array, key: Array
) -> tuple[Array, Array]:
    """Returns one example's summed cross-entropy, and the number of tokens in that sum."""
    tokens, prompt_length = tokens.astype(jnp.int32), prompt_length.astype(jnp.int32)
    positions = jnp.arange(len(tokens))
    if model.config.scores_steps:
        is_right = tokens == RIGHT_STEP_ID
        scored = is_right | (tokens == WRONG_STEP_ID)
        logits, _ = model.full_pass(
            jnp.where(scored, RIGHT_STEP_ID, tokens), jnp.array(len(tokens))
        )
        return _summed(logits, is_right.astype(jnp.int32), scored)
    if model.config.causal:
        # The completion and its first end token.
        length = jnp.argmax(tokens == END_ID) + 1
        scored = (positions >= prompt_length) & (positions < length)
        inputs = tokens
    else:
        # A random share of the canvas, whose end tokens teach the model an answer's length.
        length_key, share_key, mask_key = jax.random.split(key, 3)
        length = _canvas_end(tokens, prompt_length + canvas, length_key)
        scored = jax.random.bernoulli(mask_key, jax.random.uniform(share_key), tokens.shape)
        scored &= (positions >= prompt_length) & (positions < length)
        inputs = jnp.where(scored, MASK_ID, tokens)
    logits, _ = model.full_pass(inputs, length)
    if model.config.causal or model.config.shifted:
        logits, tokens, scored = logits[:-1], tokens[1:], scored[1:]
    return _summed(logits, tokens, scored)


def _canvas_end(tokens: Tokens, usual: Array, key: Array) -> Array:
    """Returns the usual end, or for one example in three any end that leaves the text whole.

    A model that has seen only one length fails on others, as when it goes on from an opening.
    """
    choice_key, end_key = jax.random.split(key)
    other = jax.random.randint(end_key, (), jnp.argmax(tokens == END_ID) + 1, len(tokens) + 1)
    return jnp.where(jax.random.bernoulli(choice_key, 1 / 3), other, usual).clip(max=len(tokens))


def _summed(logits: Array, labels: Tokens, scored: Array) -> tuple[Array, Array]:
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    return losses.sum(where=scored), scored.sum()
