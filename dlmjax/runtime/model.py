"""A model on its devices."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import jax
import jax.numpy as jnp
import numpy as np

from dlmjax.checkpoints.checkpoint import PARTS_READ_AHEAD, Checkpoint
from dlmjax.checkpoints.tokenizer import Tokenizer
from dlmjax.cost import Cost
from dlmjax.decoding import presets
from dlmjax.decoding.samplers import Autoregressive, Diffusion, Pause, Sampler, Stop
from dlmjax.errors import DlmjaxError, require, require_count, require_type
from dlmjax.kernels.eight_bits import FORMATS
from dlmjax.models.config import ModelConfig
from dlmjax.models.module import Module
from dlmjax.models.weights import Weights, assemble, quantised, weight_shapes, weights_of
from dlmjax.runtime import kept_caches, likelihood, memory, planning, scoring
from dlmjax.runtime.autoregressive_slots import AutoregressiveSlots
from dlmjax.runtime.canvases import Canvas
from dlmjax.runtime.devices import resolve_dtype
from dlmjax.runtime.diffusion_slots import DiffusionSlots
from dlmjax.runtime.endings import Endings
from dlmjax.runtime.engine import Engine
from dlmjax.runtime.generation import Finished, Generation, Job
from dlmjax.runtime.pairs import Pair, PairEncoder
from dlmjax.runtime.programs import Program, Programs, replicate
from dlmjax.runtime.prompts import Prompt, PromptEncoder
from dlmjax.runtime.requests import Request, buckets, fork_point, make_jobs, numbered_draws
from dlmjax.runtime.scoring import MarkedTrace, Scored, ScoringState
from dlmjax.runtime.slots import Slots
from dlmjax.settings import MAX_SAMPLES

Scorable = tuple[str, Sequence[str]] | MarkedTrace


class Model:
    """A loaded model, which generates or scores. `dlmjax.load` makes one."""

    def __init__(
        self,
        name: str,
        config: ModelConfig,
        weights: Weights,
        tokenizer: Tokenizer | None = None,
        end_ids: frozenset[int] = frozenset(),
        on: Sequence[jax.Device] | None = None,
    ) -> None:
        """Copies the weights to each of the devices `on`, by default all local ones."""
        on = on or jax.local_devices()
        self.name = name
        self.config = config
        self.checkpoint: Checkpoint | None = None
        """What it was loaded from."""
        self._weights = replicate(weights, on)
        self._module: Module | None = None
        self._synced: Weights = {}
        """The module's arrays that `_weights` are copies of."""
        self.tokenizer = tokenizer
        self.end_ids = end_ids
        self._encoder = PromptEncoder(name, config, tokenizer)
        self._activations = str(weights["embedding.weight"].dtype)
        self.dtype = config.eight_bits or self._activations
        self.programs = Programs(self._activations, on)
        self._endings = functools.lru_cache(16)(functools.partial(_endings, tokenizer, end_ids, on))

    @classmethod
    def from_checkpoint(
        cls,
        checkpoint: Checkpoint,
        dtype: str | None = None,
        on: Sequence[jax.Device] | None = None,
    ) -> "Model":
        """Loads a checkpoint a layer at a time, after checking that its weights will fit."""
        dtype, config, on = resolve_dtype(dtype), checkpoint.config, on or jax.local_devices()
        memory.require_room([(checkpoint.name, config)], dtype, on)
        stored = jnp.dtype(memory.activation_dtype(dtype))
        config = replace(config, eight_bits=dtype if dtype in FORMATS else None)
        weights: Weights = {}
        for _, part in checkpoint.read_parts(PARTS_READ_AHEAD):
            part = {name: weight.astype(stored, copy=False) for name, weight in part.items()}
            # Quantised weights come back to the host first, so that quantising's own buffers do
            # not fragment the device's memory between them.
            with jax.default_device(on[0]):
                part = jax.device_get(quantised(config, part))
            weights |= jax.block_until_ready(replicate(part, on))
        model = cls(checkpoint.name, config, weights, checkpoint.tokenizer, checkpoint.end_ids, on)
        model.checkpoint = checkpoint
        return model

    @property
    def module(self) -> Module:
        """The Flax NNX module, on the first device. The model follows changes to its weights."""
        require(
            not self.config.eight_bits,
            f"an {self.dtype} model has no module; load it in bfloat16 or float32",
        )
        if self._module is None:
            self._module = assemble(self.config, _on_first_device(self._weights))
            self._synced = weights_of(self._module)
        return self._module

    @property
    def weights(self) -> Weights:
        """The arrays by name, with a copy on each device."""
        self._sync_weights()
        return self._weights

    def edited_weights(self) -> Weights | None:
        """Returns the module's arrays in their own dtypes, or None if it was never asked for."""
        self._sync_weights()
        return self._synced or None

    def on_one_device(self) -> "Model":
        """Returns the same model, using only the first device's copy of the weights."""
        if len(self.programs.devices) == 1:
            return self
        self._sync_weights()  # If they have changed, this drops the copy.
        return self._first_copy

    def logits(self, prompt: Prompt, *, block_length: int | None = None) -> np.ndarray:
        """Returns the head's own output, [positions, vocabulary]. Dream's is not yet shifted.

        `block_length` replaces the 32 of LLaDA 2.0's attention.
        """
        model, config, ids = self.on_one_device(), self.config, self._encoder.ids(prompt)
        if block_length is not None:
            require(config.attention_block, f"{self.name} does not attend block by block")
            require_count("block_length", block_length)
            config = replace(config, attention_block=block_length)
        padded, lengths = planning.padded_batch([[ids]], 1, planning.bucket_size(len(ids)))
        needed = memory.pass_bytes(config, self._activations, len(ids), len(ids))
        memory.make_room(model.programs.devices, needed)
        call = _LOGITS(model.weights, padded[0], lengths[0], config=config)
        logits, _ = model.programs.start(call)
        logits = model.programs.fetch(logits)[0, : len(ids)]
        require(np.isfinite(logits).all(), f"{self.name} gave non-finite logits in {self.dtype}")
        return logits

    def generate(
        self,
        prompts: Sequence[Prompt | Canvas],
        sampler: Sampler | None = None,
        *,
        samples: int = 1,
        seed: int = 0,
        batch_size: int | None = None,
        pause: Pause | None = None,
    ) -> list[list[Generation]]:
        """Returns `samples` generations for each prompt.

        A text gets the tokenizer's start token, if it adds one, and no chat template. Ids are
        taken as they are. The default sampler is greedy, for 64 tokens or a canvas's blanks.
        `batch_size` is the most samples in flight on a device.
        """
        require(
            not isinstance(prompts, str | Canvas),
            "prompts must be a list: put one prompt in brackets",
        )
        require_count("samples", samples, MAX_SAMPLES)
        if sampler is None:
            generate = functools.partial(
                self.generate, samples=samples, seed=seed, batch_size=batch_size, pause=pause
            )
            prompts = list(prompts)
            plain = [each for each in prompts if not isinstance(each, Canvas)]
            canvases = [each for each in prompts if isinstance(each, Canvas)]
            continued = iter(generate(plain, presets.greedy(self.config)))
            filled = iter(generate(canvases, presets.greedy_infilling(self.config)))
            return [next(filled if isinstance(each, Canvas) else continued) for each in prompts]
        require_type("sampler", sampler, Autoregressive, Diffusion)
        encoder = self._encoder._replace(config=sampler.fit(self.config, self.name))
        encoded = [
            Canvas(encoder.canvas_ids(each))
            if isinstance(each, Canvas)
            else encoder.ids(each, sampler.length)
            for each in prompts
        ]
        names = [each if isinstance(each, Canvas) else each.tobytes() for each in encoded]
        requests = list(map(Request, encoded, numbered_draws(names, samples, seed)))
        finished = dict(self.stream(requests, sampler, batch_size=batch_size, pause=pause))
        return [finished[index] for index in range(len(requests))]

    def resume(
        self,
        generations: Sequence[Generation],
        *,
        samples: int = 1,
        seed: int = 0,
        batch_size: int | None = None,
        pause: Pause | None = None,
    ) -> list[list[Generation]]:
        """Returns `samples` forks of each paused generation, with the sampler that began it.

        Fork 0 is the unbroken run, and the others draw afresh. A generation that has ended is its
        own every fork.
        """
        require(
            isinstance(generations, Sequence)
            and all(isinstance(each, Generation) for each in generations),
            "resume takes a flat list of generations",
        )
        require_count("samples", samples, MAX_SAMPLES)
        forks = [[each] * samples for each in generations]
        by_sampler: dict[Sampler, dict[int, bytes]] = defaultdict(dict)
        for index, each in enumerate(generations):
            if each.state:
                by_sampler[each.state.sampler][index] = fork_point(each.state)
        for sampler, points in by_sampler.items():
            indices, draws = list(points), numbered_draws(list(points.values()), samples, seed)
            requests = list(map(Request, (generations[index] for index in indices), draws))
            for at, found in self.stream(requests, sampler, batch_size=batch_size, pause=pause):
                forks[indices[at]] = found
        return forks

    def stream(
        self,
        requests: Sequence[Request],
        sampler: Sampler,
        *,
        batch_size: int | None = None,
        pause: Pause | None = None,
    ) -> Iterator[tuple[int, list[Generation]]]:
        """Yields each request's index and generations as soon as they have all ended or paused."""
        unfinished: dict[int, dict[int, Generation]] = defaultdict(dict)
        chunks = self.stream_samples(requests, sampler, batch_size=batch_size, pause=pause)
        for index, sample, generation in chain.from_iterable(chunks):
            unfinished[index][sample] = generation
            if len(unfinished[index]) == len(requests[index].draws):
                yield index, [each for _, each in sorted(unfinished.pop(index).items())]

    def stream_samples(
        self,
        requests: Sequence[Request],
        sampler: Sampler,
        *,
        batch_size: int | None = None,
        pause: Pause | None = None,
        is_round: bool = False,
    ) -> Iterator[list[Finished]]:
        """Yields the samples that each chunk of passes has ended or paused.

        As a round of a larger job, even a lone request may run in slots that are already compiled.
        """
        engine = self._engine(sampler.fit(self.config, self.name))._replace(is_round=is_round)
        if batch_size is not None:
            require_count("batch_size", batch_size)
        if pause is not None:
            require_type("pause", pause, Pause)
            require(
                isinstance(sampler, Diffusion) or not pause.blocks,
                f"{self.name} is autoregressive and has no blocks; pause at tokens or strings",
            )
        encoder = self._encoder._replace(config=engine.config)
        jobs = [make_jobs(*each, encoder, sampler, pause) for each in enumerate(requests)]
        endings = self._endings(engine.config, sampler.stop, pause.strings if pause else ())
        for bucket in buckets(engine, jobs, sampler, batch_size):
            yield from _slots(engine, endings, sampler, bucket, batch_size).run()

    def log_likelihood(
        self,
        pairs: Sequence[Pair],
        *,
        draws: int = 128,
        cfg_scale: float = 0.0,
        seed: int = 0,
        check_greedy: bool = False,
    ) -> list[likelihood.LogLikelihood]:
        """Returns the natural log-likelihood of each continuation after its context.

        It is exact for an autoregressive model. For diffusion it is an estimate from at most
        `draws` passes a block, with classifier-free guidance at `cfg_scale`. Each float has an
        `is_greedy`, which diffusion finds only with `check_greedy`, since it takes further passes.
        """
        encode = PairEncoder(
            self.name, self.config, self.tokenizer, self.end_ids, self._encoder.ids
        )
        joined, engine = list(map(encode, pairs)), self._engine(self.config)
        return likelihood.log_likelihoods(
            engine, joined, draws=draws, cfg_scale=cfg_scale, seed=seed, check_greedy=check_greedy
        )

    def score(self, question: str, steps: Sequence[str]) -> list[float]:
        """Returns a reward model's probability that each step is right."""
        [rewards] = self.score_all([(question, steps)])
        if rewards is None:
            raise DlmjaxError(f"the trace exceeds {self.name}'s context of {self.config.context}")
        return rewards

    def score_all(self, traces: Sequence[Scorable]) -> list[list[float] | None]:
        """Scores pairs of a question and its steps. One too long for the context gets None."""
        return [each.scores for each in self.score_with_costs(traces)]

    def score_with_costs(
        self, traces: Sequence[Scorable], *, after: Sequence[ScoringState | None] | None = None
    ) -> list[Scored]:
        """Does what `score_all` does, and gives each trace's cost and state too.

        `after` has, for each trace, the state of one that it extends, or None. A trace is then
        charged only for its new positions, and its cache is kept for the next call.
        """
        require(
            after is None or (isinstance(after, list | tuple) and len(after) == len(traces)),
            "after must be a list with a state, or None, for each trace",
        )
        require(self.config.scores_steps, f"{self.name} is not a reward model")
        fitting = {}
        for index, trace in enumerate(traces):
            if not isinstance(trace, MarkedTrace):
                trace = scoring.mark(self.config, self._encoder.required_tokenizer(), *trace)
            trace = trace.up_to_last_marker()
            if len(trace.ids) <= self.config.context:
                fitting[index] = trace._replace(ids=self._encoder.ids(trace.ids))
        states = after and [after[index] for index in fitting]
        scored = scoring.step_rewards(self._engine(self.config), list(fitting.values()), states)
        by_index = dict(zip(fitting, scored, strict=True))
        return [by_index.get(index, Scored(None, Cost())) for index in range(len(traces))]

    @functools.cached_property
    def _first_copy(self) -> "Model":
        weights, on = _on_first_device(self._weights), self.programs.devices[:1]
        return Model(self.name, self.config, weights, self.tokenizer, self.end_ids, on)

    def _sync_weights(self) -> None:
        """Copies the module's changed weights to the devices, if it has been handed out."""
        if self._module is None:
            return
        current = weights_of(self._module)
        changed = {name: w for name, w in current.items() if w is not self._synced.get(name)}
        if not changed and current.keys() == self._synced.keys():
            return
        shapes = {name: jnp.shape(weight) for name, weight in current.items()}
        unlike = sorted({name for name, _ in shapes.items() ^ weight_shapes(self.config).items()})
        require(not unlike, f"{self.name}'s module has gained, lost or resized {unlike[:4]}")
        narrowed = {name: w.astype(self._activations) for name, w in changed.items()}
        self._weights = self._weights | replicate(narrowed, self.programs.devices)
        self._synced = current
        vars(self).pop("_first_copy", None)
        kept_caches.release_all()  # They hold the keys and values of the earlier weights.

    def _engine(self, config: ModelConfig) -> Engine:
        return Engine(self.name, config, self._activations, self.weights, self.programs)


def _on_first_device(weights: Weights) -> Weights:
    return {name: weight.addressable_data(0) for name, weight in weights.items()}


def _endings(
    tokenizer: Tokenizer | None,
    end_ids: frozenset[int],
    on: Sequence[jax.Device],
    config: ModelConfig,
    stop: Stop,
    pause_strings: Sequence[str],
) -> Endings:
    endings = Endings(config, tokenizer, end_ids, stop, pause_strings)
    endings.roles = replicate(endings.roles, on)
    return endings


def _slots(
    engine: Engine, endings: Endings, sampler: Sampler, jobs: list[list[Job]], most: int | None
) -> Slots:
    if isinstance(sampler, Diffusion):
        return DiffusionSlots(engine, endings, sampler, jobs, most)
    return AutoregressiveSlots(engine, endings, sampler, jobs, most)


def _logits(
    weights: Weights, ids: jax.Array, length: jax.Array, *, config: ModelConfig
) -> jax.Array:
    return assemble(config, weights).full_pass(ids, length)[0]


_LOGITS = Program(_logits, shared=1, prefers_cublas=True)
