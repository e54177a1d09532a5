"""The model class that `lm_eval.simple_evaluate` takes."""

import functools
import os
import weakref
from collections import defaultdict
from collections.abc import Iterator, MutableMapping, Sequence
from dataclasses import asdict
from itertools import batched, chain, groupby, islice
from typing import Any

import numpy as np
from lm_eval.api.instance import Instance
from lm_eval.api.model import CacheHook, TemplateLM
from lm_eval.api.registry import register_model
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window

import dlmjax
from dlmjax.checkpoints.checkpoint import Checkpoint, open_checkpoint
from dlmjax.checkpoints.digests import hash_array
from dlmjax.decoding.sampler_flags import SamplerFlags
from dlmjax.decoding.samplers import Sampler
from dlmjax.errors import DlmjaxError, require, require_count
from dlmjax.files import Json, digest
from dlmjax.lm_eval import answer_cache, code_tasks
from dlmjax.lm_eval.samplers import FLAG_NAMES, sampler_for
from dlmjax.progress import say, track, track_batches
from dlmjax.runtime import devices, likelihood
from dlmjax.runtime.generation import Generation
from dlmjax.runtime.model import Model
from dlmjax.runtime.requests import Request

IdPair = tuple[list[int], list[int]]
"""A context and its continuation."""

# Likelihoods are saved after about this many positions, counting each of a diffusion model's draws.
_POSITIONS_BETWEEN_SAVES = 2**19
# This bounds the memory of the tokenizer's own results, which are many times that of their ids.
_TEXTS_AT_ONCE = 1024


@register_model("dlmjax")
class DlmjaxLM(TemplateLM):
    """A dlmjax model under lm-eval. It uses all local devices itself, so `world_size` stays 1."""

    def __init__(
        self,
        model: str | os.PathLike[str] | Model,
        *,
        dtype: str | None = None,
        batch_size: int | None = None,
        seed: int = 0,
        draws: int = 128,
        cfg_scale: float = 0.0,
        max_length: int | None = None,
        **sampler_flags: Any,
    ) -> None:
        """Takes a loaded model, or what `dlmjax.load` does. Weights load at the first request.

        The sampler flags are those of `dlmjax lm-eval`, and replace a task's own settings. `draws`
        and `cfg_scale` are for a diffusion model's likelihoods. `max_length` narrows the context.
        """
        super().__init__()
        unknown = sorted(sampler_flags.keys() - FLAG_NAMES)
        require(not unknown, f"DlmjaxLM takes no {', '.join(unknown)}")
        self._source: Model | Checkpoint
        if isinstance(model, Model):
            require(dtype in (None, model.dtype), f"{model.name} is loaded in {model.dtype}")
            self._source, self._dtype = model, model.dtype
            self._model_name = model.checkpoint.model_name if model.checkpoint else model.name
        else:
            self._source, self._dtype = open_checkpoint(model), devices.resolve_dtype(dtype)
            self._model_name = self._source.model_name
        name, self._config = self._source.name, self._source.config
        if self._source.tokenizer is None:
            raise DlmjaxError(f"{name} has no tokenizer")
        self._tokenizer = self._source.tokenizer
        likelihood.check(self._config, name, draws, cfg_scale, seed)
        if batch_size is not None:
            require_count("batch_size", batch_size)
        self.max_length = self._config.context if max_length is None else max_length
        require_count("max_length", self.max_length, self._config.context)
        self._flags = SamplerFlags(**sampler_flags)
        self._flags.check(self._config)
        self._batch_size, self._seed = batch_size, seed
        self._estimator: Json = {"draws": draws, "cfg_scale": cfg_scale, "seed": seed}
        self._cached_weights: dict[str, weakref.ref[Any]] = {}
        """Those of a loaded model, when it was given the request cache."""
        self._encoded: dict[tuple[str, bool], list[int]] = {}
        """The ids of the texts under way, by each text and whether it got a start token."""
        code_tasks.sandbox_code_eval()
        # lm-eval would fork for its error bars, which can deadlock beside JAX's threads.
        os.environ.setdefault("DISABLE_MULTIPROC", "1")

    @functools.cached_property
    def model(self) -> Model:
        """The loaded model."""
        if isinstance(self._source, Model):
            return self._source
        return Model.from_checkpoint(self._source, self._dtype)

    @property
    def settings(self) -> Json:
        """All but the model's files that decides its answers."""
        own = {"dtype": self._dtype, "max_length": self.max_length}
        return own | self._estimator | self._flags.given(*FLAG_NAMES)

    def get_model_info(self) -> Json:
        """Returns what lm-eval adds to its results' `config`."""
        source = self._source
        count = len(source.programs.devices) if isinstance(source, Model) else devices.count()
        return {
            "model": "dlmjax",
            "model_args": {"model": self._source.name} | self.settings,
            "model_dtype": self._dtype,
            "dlmjax_version": dlmjax.__version__,
            "devices": f"{count} x {devices.name()}",
        }

    def set_cache_hook(self, cache_hook: CacheHook) -> None:
        """Takes lm-eval's request cache, unless it has the answers of another model or settings."""
        if cache_hook.dbdict is not None:
            owner = {"model": self._identity(), "version": dlmjax.__version__} | self.settings
            answer_cache.claim(cache_hook.dbdict, owner)
        self.cache_hook = cache_hook
        if isinstance(self._source, Model):
            self._cached_weights = {k: weakref.ref(v) for k, v in self._source.weights.items()}

    @property
    def eot_token_id(self) -> int:
        named = self._tokenizer.named_id("eos_token")
        require(named is not None or self._source.end_ids, f"{self._source.name} has no end token")
        return min(self._source.end_ids) if named is None else named

    @property
    def prefix_token_id(self) -> int:
        """What stands for an empty context: the start token, or else the end token."""
        named = self._tokenizer.named_id("bos_token")
        return self.eot_token_id if named is None else named

    @property
    def tokenizer_name(self) -> str:
        return self._tokenizer.digest

    def tok_encode(
        self, string: str, add_special_tokens: bool | None = None, **_: Any
    ) -> list[int]:
        """Encodes a text, in which special tokens count, since it may be a rendered template."""
        start = self._needs_start(string) if add_special_tokens is None else add_special_tokens
        known = self._encoded.get((string, start))
        return known or self._tokenizer.encode(string, start=start, parse_special=True)

    def chat_template(self, chat_template: bool | str = False) -> str | None:
        """Returns the template's source, or refuses a model that has none."""
        require(self._tokenizer.has_chat_template, f"{self._source.name} has no chat template")
        return str(self._tokenizer.chat_template)

    def apply_chat_template(
        self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True
    ) -> str:
        """Renders a conversation, and opens an answer or else leaves its last turn open."""
        self.chat_template()
        return self._tokenizer.render(
            chat_history,
            add_generation_prompt=add_generation_prompt,
            continue_final_message=not add_generation_prompt,
        )

    def sampler(self, generation_kwargs: Json) -> Sampler:
        """Returns the sampler for a task's `generation_kwargs`, or refuses them."""
        sampler = sampler_for(generation_kwargs, self._flags, self._config, self._model_name)
        sampler.fit(self._config, self._source.name)
        require(
            sampler.length < self.max_length,
            f"{sampler.length} new tokens leave no room for a prompt in a context of "
            f"{self.max_length}; lower the length",
        )
        return sampler

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        """Returns a text for each request. A repeated request gets a further sample."""
        code_tasks.require_sandboxed(code_tasks.running_tasks())
        cache = self._valid_hook().dbdict
        texts: MutableMapping[str, str] = {} if cache is None else cache
        samples = answer_cache.numbered(requests)
        missing: dict[Sampler, dict[str, list[answer_cache.Sample]]] = defaultdict(dict)
        for request, sample in zip(requests, samples, strict=True):
            if sample.key not in texts:
                prompt, generation_kwargs = request.args
                missing[self.sampler(generation_kwargs)].setdefault(prompt, []).append(sample)
        for sampler, by_prompt in missing.items():
            for sample, text in self._generate(sampler, by_prompt):
                texts[sample.key] = text
        return [texts[sample.key] for sample in samples]

    def loglikelihood(
        self, requests: list[Instance], disable_tqdm: bool = False
    ) -> list[tuple[float, bool]]:
        """Returns each continuation's log-likelihood, and whether greedy decoding writes it."""
        # lm-eval encodes these one at a time, and a context again for each of its continuations.
        pairs = (request.args for request in requests)
        texts = {text for context, rest in pairs for text in (context + rest, context.rstrip())}
        for start, alike in groupby(sorted(texts, key=self._needs_start), self._needs_start):
            for batch in batched(alike, _TEXTS_AT_ONCE):
                ids = self._tokenizer.encode_all(batch, start=start, parse_special=True)
                self._encoded |= {(text, start): own for text, own in zip(batch, ids, strict=True)}
        try:
            return super().loglikelihood(requests, disable_tqdm=True)
        finally:
            self._encoded.clear()

    def loglikelihood_rolling(
        self, requests: list[Instance], disable_tqdm: bool = False
    ) -> list[float]:
        """Returns each text's log-likelihood, summed over lm-eval's windows."""
        windows = [self._windows(request.args[0]) for request in requests]
        values, totals = self._likelihoods([*chain(*windows)], check_greedy=False), []
        hook = self._valid_hook()
        for request, own in zip(requests, windows, strict=True):
            totals.append(float(sum(islice(values, len(own)))))
            hook.add_partial("loglikelihood_rolling", request.args, totals[-1])
        return totals

    def _loglikelihood_tokens(
        self, requests: list[tuple[tuple[str, str], list[int], list[int]]], **_: Any
    ) -> list[tuple[float, bool]]:
        # In the order of their contexts, so that equal ones are computed in one call.
        order = sorted(range(len(requests)), key=lambda index: requests[index][1])
        pairs = [requests[index][1:] for index in order]
        _say_if_cut(sum(len(one) + len(other) > self._pair_room for one, other in pairs))
        answers, hook = {}, self._valid_hook()
        for index, value in zip(order, self._likelihoods(pairs, check_greedy=True), strict=True):
            answers[index] = float(value), bool(value.is_greedy)
            hook.add_partial("loglikelihood", requests[index][0], answers[index])
        return [answers[index] for index in range(len(requests))]

    def _needs_start(self, text: str) -> bool:
        """Says whether a text lacks the start token, with which a rendered template may begin."""
        start = self._tokenizer.named_id("bos_token")
        return start is None or not text.startswith(self._tokenizer.decode([start]))

    def _valid_hook(self) -> CacheHook:
        """Returns the cache's hook, which lm-eval never takes back, or none after training."""
        cached = self._cached_weights
        if cached and any(cached[k]() is not v for k, v in self.model.weights.items()):
            self.set_cache_hook(CacheHook(None))
        return self.cache_hook

    def _generate(
        self, sampler: Sampler, by_prompt: dict[str, list[answer_cache.Sample]]
    ) -> Iterator[tuple[answer_cache.Sample, str]]:
        """Yields the samples' texts as they end."""
        prompts = [self.tok_encode(prompt) or [self.prefix_token_id] for prompt in by_prompt]
        room, samples = self.max_length - sampler.length, list(by_prompt.values())
        _say_if_cut(sum(len(ids) > room for ids in prompts))
        requests = [
            Request(ids[-room:], [(self._seed, sample.number) for sample in own])
            for ids, own in zip(prompts, samples, strict=True)
        ]
        chunks = self.model.stream_samples(requests, sampler, batch_size=self._batch_size)
        for chunk in track_batches(chunks, "generating", sum(map(len, samples))):
            for index, draw, generation in chunk:
                yield samples[index][draw], self._plain_text(generation)

    def _plain_text(self, generation: Generation) -> str:
        """Returns a generation's text without special tokens, as lm-eval's own models do."""
        text, tokenizer = str(generation.text), self._tokenizer
        if tokenizer.spells_special_token(text):
            tokens = (tokenizer.decode([id_]) for id_ in tokenizer.defined_ids & {*generation.ids})
            for token in filter(tokenizer.spells_special_token, tokens):
                text = text.replace(token, "")
        return text

    @property
    def _pair_room(self) -> int:
        """The most tokens in a pair. A causal pass needs no last one, and Dream adds an end."""
        return self.max_length + self._config.causal - self._config.shifted

    def _windows(self, text: str) -> list[IdPair]:
        ids, size = self.tok_encode(text), self._pair_room - 1
        windows = get_rolling_token_windows(ids, self.prefix_token_id, size, context_len=1)
        return list(map(make_disjoint_window, windows))

    def _likelihoods(
        self, pairs: Sequence[IdPair], *, check_greedy: bool
    ) -> Iterator[likelihood.LogLikelihood]:
        """Yields the pairs' likelihoods a call at a time, cutting long contexts on the left."""
        longest = max((len(continuation) for _, continuation in pairs), default=0)
        require(
            longest < self._pair_room,
            f"a continuation of {longest} tokens does not fit a context of {self.max_length}",
        )
        cut = [(context[len(rest) - self._pair_room :], rest) for context, rest in pairs]
        passes = 1 if self._config.causal else self._estimator["draws"]
        for call in track(_calls(cut, _POSITIONS_BETWEEN_SAVES // passes), "likelihoods"):
            yield from self.model.log_likelihood(call, check_greedy=check_greedy, **self._estimator)

    def _identity(self) -> str:
        """Returns a digest of all of the model that decides its answers."""
        model, defaults = self._source, SamplerFlags().for_model(self._model_name)
        if isinstance(model, Checkpoint):
            return digest([model.identity, defaults])
        weights = {name: hash_array(np.asarray(each)) for name, each in model.weights.items()}
        rest = asdict(model.config), self._tokenizer.digest, sorted(model.end_ids)
        return digest([weights, *rest, defaults])


def _calls(pairs: Sequence[IdPair], positions: int) -> list[list[IdPair]]:
    """Splits pairs into runs of about this many positions, keeping a context's pairs together."""
    calls: list[list[IdPair]] = []
    left = 0
    for context, continuation in pairs:
        # A context of one token, as every empty one becomes, is not worth keeping together.
        if not calls or (left <= 0 and (len(context) < 2 or context != calls[-1][-1][0])):
            calls.append([])
            left = positions
        calls[-1].append((context, continuation))
        left -= len(context) + len(continuation)
    return calls


def _say_if_cut(count: int) -> None:
    if count:
        say(f"warning: {count} requests exceed the context, and lose their first tokens")
