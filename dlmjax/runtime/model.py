"""A model on its device."""

import functools
import hashlib
import os
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dlmjax.checkpoints.checkpoint import Checkpoint, open_checkpoint
from dlmjax.checkpoints.tokenizer import Tokenizer
from dlmjax.decoding import presets
from dlmjax.decoding.samplers import Autoregressive, Diffusion, Sampler
from dlmjax.errors import DlmjaxError, DoesNotFitError, require, require_count, require_type
from dlmjax.models.config import ModelConfig
from dlmjax.models.weights import Weights, assemble, parameter_count
from dlmjax.runtime import devices, planning, scoring
from dlmjax.runtime.autoregressive_slots import AutoregressiveSlots
from dlmjax.runtime.diffusion_slots import DiffusionSlots
from dlmjax.runtime.endings import Endings
from dlmjax.runtime.programs import Programs
from dlmjax.runtime.scoring import MarkedTrace
from dlmjax.runtime.slots import Engine, Generation, Job, Slots
from dlmjax.settings import MAX_SAMPLES

Prompt = str | Sequence[int] | np.ndarray


class Request(NamedTuple):
    prompt: Prompt
    draws: Sequence[tuple[int, int]]
    """A seed and a sample number for each generation. With the prompt, they fix its randomness."""


class Model:
    def __init__(
        self,
        name: str,
        config: ModelConfig,
        weights: Weights,
        tokenizer: Tokenizer | None = None,
        end_ids: frozenset[int] = frozenset(),
    ) -> None:
        self.name = name
        self.config = config
        self.weights = weights
        self.tokenizer = tokenizer
        self.end_ids = end_ids
        self.dtype = str(weights["embedding.weight"].dtype)
        self.programs = Programs(self.dtype)
        self._endings = functools.lru_cache(16)(
            functools.partial(Endings, config, tokenizer, end_ids)
        )

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, dtype: str | None = None) -> "Model":
        dtype = devices.resolve_dtype(dtype)
        needed = parameter_count(checkpoint.config) * jnp.dtype(dtype).itemsize
        if needed > (free := devices.free_bytes()):
            raise DoesNotFitError(
                f"{checkpoint.name} needs {needed / 1e9:.1f} GB in {dtype}, and JAX has "
                f"{free / 1e9:.1f} GB free on the {devices.name()}"
            )
        weights = {
            name: jax.device_put(weight.astype(jnp.dtype(dtype), copy=False))
            for _, part in checkpoint.read_parts()
            for name, weight in part.items()
        }
        return cls(
            checkpoint.name, checkpoint.config, weights, checkpoint.tokenizer, checkpoint.end_ids
        )

    def logits(self, prompt: Prompt) -> np.ndarray:
        """The head's own output, [positions, vocabulary]. Dream's is not yet shifted."""
        ids = self._ids(prompt, new_tokens=0)
        padded = np.pad(ids, (0, planning.padded_length(len(ids)) - len(ids)))
        logits, _ = self.programs.run(
            _logits, self.weights, padded, np.int32(len(ids)), config=self.config
        )
        logits = np.asarray(logits)[: len(ids)]
        require(np.isfinite(logits).all(), f"{self.name} gave non-finite logits in {self.dtype}")
        return logits

    def generate(
        self,
        prompts: Sequence[Prompt],
        sampler: Sampler | None = None,
        *,
        samples: int = 1,
        seed: int = 0,
        batch_size: int | None = None,
    ) -> list[list[Generation]]:
        """`samples` generations for each prompt. Texts are plain: no template, no special tokens.

        The default sampler is greedy, for 64 tokens. `batch_size` is the most samples in flight.
        """
        require(not isinstance(prompts, str), "prompts must be a list: put one prompt in brackets")
        require_count("samples", samples, MAX_SAMPLES)
        sampler = sampler or presets.greedy(self.config)
        require_type("sampler", sampler, Autoregressive, Diffusion)
        requests = []
        seen: Counter[bytes] = Counter()
        for prompt in prompts:
            ids = self._ids(prompt, sampler.length)
            # A repeated prompt gets further samples, not the same ones again.
            first = seen[ids.tobytes()]
            seen[ids.tobytes()] += samples
            requests.append(Request(ids, [(seed, first + sample) for sample in range(samples)]))
        finished = dict(self.stream(requests, sampler, batch_size=batch_size))
        return [finished[index] for index in range(len(requests))]

    def stream(
        self, requests: Sequence[Request], sampler: Sampler, *, batch_size: int | None = None
    ) -> Iterator[tuple[int, list[Generation]]]:
        """Yields each request's index and generations as soon as they are all finished."""
        sampler.check_model(self.config, self.name)
        if batch_size is not None:
            require_count("batch_size", batch_size)
        require(all(request.draws for request in requests), "a request needs at least one draw")
        jobs = [
            _jobs(index, self._ids(prompt, sampler.length), draws)
            for index, (prompt, draws) in enumerate(requests)
        ]
        # A diffusion canvas holds the answer too; an autoregressive answer has its own cache.
        beyond_prompt = sampler.length if isinstance(sampler, Diffusion) else 0
        lengths = [len(first.prompt) + beyond_prompt for first, *_ in jobs]
        unfinished: dict[int, dict[int, Generation]] = {}
        for capacity, indices in planning.buckets(lengths).items():
            bucket = [jobs[index] for index in indices]
            for job, generation in self._slots(sampler, bucket, capacity, batch_size).run():
                done = unfinished.setdefault(job.request, {})
                done[job.sample] = generation
                if len(done) == len(jobs[job.request]):
                    del unfinished[job.request]
                    yield job.request, [done[sample] for sample in range(len(done))]

    def score(self, question: str, steps: Sequence[str]) -> list[float]:
        """A reward model's probability that each step is right."""
        [rewards] = self.score_all([(question, steps)])
        if rewards is None:
            raise DlmjaxError(f"the trace exceeds {self.name}'s context of {self.config.context}")
        return rewards

    def score_all(
        self, traces: Sequence[tuple[str, Sequence[str]] | MarkedTrace]
    ) -> list[list[float] | None]:
        """Scores pairs of a question and its steps. One too long for the context gets None."""
        require(self.config.scores_steps, f"{self.name} is not a reward model")
        fitting = {}
        for index, trace in enumerate(traces):
            if not isinstance(trace, MarkedTrace):
                trace = scoring.mark_steps(self._tokenizer(), *trace)
            if len(trace.ids) <= self.config.context:
                ids = self._ids(trace.ids, new_tokens=0)
                is_marked = all(0 <= marker < len(ids) for marker in trace.markers)
                require(is_marked, "a marker's position is outside its trace")
                fitting[index] = trace._replace(ids=ids)
        rewards = scoring.step_rewards(self._engine(), list(fitting.values()))
        by_index = dict(zip(fitting, rewards, strict=True))
        return [by_index.get(index) for index in range(len(traces))]

    def _engine(self) -> Engine:
        return Engine(self.name, self.config, self.dtype, self.weights, self.programs)

    def _tokenizer(self) -> Tokenizer:
        if self.tokenizer is None:
            raise DlmjaxError(f"{self.name} has no tokenizer; give it token ids")
        return self.tokenizer

    def _slots(
        self, sampler: Sampler, jobs: list[list[Job]], capacity: int, batch_size: int | None
    ) -> Slots:
        engine, endings = self._engine(), self._endings(sampler.stop)
        if isinstance(sampler, Diffusion):
            return DiffusionSlots(engine, endings, sampler, jobs, capacity, batch_size)
        return AutoregressiveSlots(engine, endings, sampler, jobs, capacity, batch_size)

    def _ids(self, prompt: Prompt, new_tokens: int) -> np.ndarray:
        if isinstance(prompt, str):
            if self._tokenizer().spells_special_token(prompt):
                warnings.warn(
                    "a prompt spells a special token, which stays plain text; for a rendered "
                    "template pass model.tokenizer.encode(text, parse_special=True)",
                    stacklevel=3,
                )
            prompt = self._tokenizer().encode(prompt)
        return checked_ids(prompt, new_tokens, self.config, self.name)


def load(source: str | os.PathLike[str], *, dtype: str | None = None) -> Model:
    """Loads a hub id, a hub-layout folder, a converted folder or a bundled model.

    `dtype` is by default bfloat16 on an accelerator and float32 on a CPU.
    """
    dtype = devices.resolve_dtype(dtype)
    return Model.from_checkpoint(open_checkpoint(source), dtype)


def checked_ids(
    prompt: Sequence[int] | np.ndarray, new_tokens: int, config: ModelConfig, name: str
) -> np.ndarray:
    ids = np.asarray(prompt)
    require(ids.size, "a prompt must not be empty")
    require(ids.ndim == 1 and ids.dtype.kind in "iu", "a prompt must be a text or a list of ids")
    outside = ids[(ids < 0) | (ids >= config.vocab_size)]
    if outside.size:
        raise DlmjaxError(
            f"the token id {outside[0]} is outside {name}'s vocabulary of {config.vocab_size}"
        )
    require(
        len(ids) + new_tokens <= config.context,
        f"a prompt of {len(ids)} tokens and {new_tokens} new ones exceed {name}'s context of "
        f"{config.context}",
    )
    return ids.astype(np.int32)


def _jobs(request: int, ids: np.ndarray, draws: Sequence[tuple[int, int]]) -> list[Job]:
    """Keys come from the prompt's content, so its place in the list does not matter."""
    problem = hashlib.blake2b(ids.astype("<i4").tobytes(), digest_size=8)
    jobs = []
    for sample, (seed, number) in enumerate(draws):
        digest = problem.copy()
        digest.update(f"/{seed}/{number}".encode())
        jobs.append(Job(request, sample, ids, np.frombuffer(digest.digest(), "<u4")))
    return jobs


@jax.jit(static_argnames="config")
def _logits(
    weights: Weights, ids: jax.Array, length: jax.Array, *, config: ModelConfig
) -> jax.Array:
    return assemble(config, weights).full_pass(ids, length)[0]
