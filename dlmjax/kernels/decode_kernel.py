"""Attention from many samples' newest tokens, as a Pallas kernel for Hopper GPUs.

A thread block takes a tile of the queries that share a cache, and a piece of that cache. Each
piece has a softmax of its own, so the results are then combined by their shares of the whole.
"""

import math
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, Float

from dlmjax.kernels import hardware
from dlmjax.kernels.arrays import ceil_div
from dlmjax.kernels.attention import VisibleCache
from dlmjax.kernels.shared_memory import shared_tiles, swizzled

Queries = Float[Array, "samples kv_heads sharing head_width"]

# The queries in a tile, and the cached positions in a step: the height of a tensor core's product.
_TILE = 64
# How many steps' keys and values are fetched at once.
_STAGES = 2
_MOST_PIECES = 8
# Caches are cut into just enough pieces to give each multiprocessor this many thread blocks, so
# that one block's waits hide in another's work.
_BLOCKS_PER_PROCESSOR = 2
# Finite, so that a piece with nothing visible gets no share, and no NaN.
_HIDDEN = -1e30


class _Softmax(NamedTuple):
    """The running state of an online softmax, for each row of a tile. Scores are in base 2."""

    weighted: Array
    total: Array
    top: Array


def hopper_decode_kernel(queries: Queries, *caches: VisibleCache) -> Queries:
    """Attends from each sample's queries to its part of every one of `caches`.

    Each field of a cache has a leading axis, whose entries serve equal shares of the samples. A
    cache's positions must be a multiple of `COPIED_ROWS`.
    """
    sharing = queries.shape[2]
    spare = -sharing % hardware.COPIED_ROWS
    padded = jnp.pad(queries.swapaxes(0, 1), [(0, 0), (0, 0), (0, spare), (0, 0)])
    by_cache = (zip(*_attend_in_pieces(padded, cache), strict=True) for cache in caches)
    pieces = [piece for each in by_cache for piece in each]
    # Written out, since each reduction would be one more kernel.
    top = reduce(jnp.maximum, (mass for _, mass in pieces))
    shares = [jnp.exp2(mass - top) for _, mass in pieces]
    weighted = sum(share * attended for share, (attended, _) in zip(shares, pieces, strict=True))
    return jnp.divide(weighted, sum(shares)).astype(queries.dtype)[:, :, :sharing].swapaxes(0, 1)


def _attend_in_pieces(queries: Array, cache: VisibleCache) -> tuple[Array, Array]:
    """Returns each piece's result, and the base-2 logarithm of its softmax's sum."""
    caches, heads, positions, width = cache.keys.shape
    assert cache.visible.shape == (caches,)
    # A run is the queries that read one head of one cache.
    runs = queries.reshape(heads * caches, -1, width)
    query_tiles, all_steps = ceil_div(runs.shape[1], _TILE), ceil_div(positions, _TILE)
    wanted = _BLOCKS_PER_PROCESSOR * hardware.processor_count() // (len(runs) * query_tiles)
    steps = ceil_div(all_steps, min(max(1, wanted), _MOST_PIECES))
    count = ceil_div(all_steps, steps)
    attended, masses = plgpu.kernel(
        partial(_kernel, heads, steps),
        out_type=[
            jax.ShapeDtypeStruct((count * len(runs), *runs.shape[1:]), runs.dtype),
            jax.ShapeDtypeStruct((count * len(runs), query_tiles * _TILE), jnp.float32),
        ],
        scratch_types=[shared_tiles((_TILE, width), runs.dtype), plgpu.Barrier()],
        grid=(count, query_tiles, len(runs)),
        grid_names=("piece", "down", "run"),
        compiler_params=plgpu.CompilerParams(
            approx_math=True, lowering_semantics=plgpu.LoweringSemantics.Lane
        ),
    )(runs, lax.collapse(cache.keys, 0, 2), lax.collapse(cache.values, 0, 2), cache.visible)
    shape = count, *queries.shape[:-1], -1
    return attended.reshape(shape), masses[:, : runs.shape[1]].reshape(shape)


def _kernel(heads: int, steps: int, *refs: Any) -> None:
    """Attends from one tile of queries to one piece of a cache.

    Rows past an array's last arrive as zeros, and are dropped when stored.
    """
    runs, keys, values, visible, out, masses, tile, filled = refs
    run, piece = lax.axis_index("run"), lax.axis_index("piece")
    rows = pl.ds(lax.axis_index("down") * _TILE, _TILE)
    plgpu.copy_gmem_to_smem(runs.at[run, rows], tile, filled)

    head, cache = lax.div(run, visible.shape[0]), lax.rem(run, visible.shape[0])
    kept = cache * heads + head  # The queries have heads first; the caches do not.
    remaining = visible[cache] - piece * steps * _TILE
    block = plgpu.BlockSpec(
        tile.shape, lambda step: (piece * steps + step, 0), transforms=swizzled(tile.dtype)
    )
    weighted, total, top = plgpu.emit_pipeline(
        partial(_step, tile, filled, remaining),
        # Even an empty piece takes a step, which awaits the queries.
        grid=(jnp.clip(lax.div(remaining + _TILE - 1, _TILE), 1, steps),),
        in_specs=[block, block],
        max_concurrent_steps=min(steps, _STAGES),
        init_carry=_Softmax(_full(tile.shape, 0), _full((_TILE,), 0), _full((_TILE,), _HIDDEN)),
    )(keys.at[kept], values.at[kept])

    place = piece * runs.shape[0] + run
    tile[...] = (weighted * _broadcast_rows(1 / total, weighted)).astype(tile.dtype)
    plgpu.commit_smem()
    plgpu.copy_smem_to_gmem(tile, out.at[place, rows])
    masses[place, rows] = top + jnp.log(total) / math.log(2)
    plgpu.wait_smem_to_gmem(0)


def _step(
    queries: Any,
    filled: Any,
    remaining: Array,
    index: Any,
    keys: Any,
    values: Any,
    before: _Softmax,
) -> _Softmax:
    """Adds one tile of keys and values to the online softmax."""
    [step] = index
    pl.when(step == 0)(lambda: plgpu.barrier_wait(filled))

    def score(total: Any) -> Array:
        plgpu.wgmma(total, queries, keys.transpose((1, 0)))
        return total[...]

    scores = pl.run_scoped(score, plgpu.ACC((_TILE, _TILE)))
    scores *= queries.shape[1] ** -0.5 / math.log(2)
    places = plgpu.broadcasted_iota(jnp.int32, scores.shape, 1, layout=plgpu.Layout.WGMMA)
    scores = jnp.where(places < remaining - step * _TILE, scores, _HIDDEN)
    top = jnp.maximum(before.top, scores.max(axis=1))
    rescale, weights = jnp.exp2(before.top - top), jnp.exp2(scores - _broadcast_rows(top, scores))
    narrow = weights.astype(values.dtype)
    add_values = pl.run_state(lambda total: plgpu.wgmma(total, narrow, values))
    so_far = before.weighted * _broadcast_rows(rescale, before.weighted)
    weighted = add_values(plgpu.ACC.init(so_far))
    return _Softmax(weighted, before.total * rescale + weights.sum(axis=1), top)


def _full(shape: tuple[int, ...], value: float) -> Array:
    layout = plgpu.Layout.WGMMA if len(shape) == 2 else plgpu.Layout.WGMMA.reduce(1)
    return plgpu.layout_cast(jnp.full(shape, value, jnp.float32), layout)


def _broadcast_rows(per_row: Array, like: Array) -> Array:
    return lax.broadcast_in_dim(per_row, like.shape, (0,))
