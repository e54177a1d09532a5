"""Answers one prompt, for a quick try.

dlmjax generate --model=small-dream --prompt="902 from 89 60 37 31 26:"
"""

import re
from dataclasses import MISSING, dataclass, fields, replace

from dlmjax.errors import DlmjaxError, require, require_count
from dlmjax.progress import say
from dlmjax.settings import DTYPE_HELP, MAX_SAMPLES, MODEL_HELP, setting

_TERMINAL_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class Options:
    model: str = setting(MISSING, f"The model: {MODEL_HELP}.")
    prompt: str = setting(MISSING, "The text to answer.")
    chat: bool | None = setting(
        None, "Use the model's chat template, if it has one. Default: unless it is a base model."
    )
    length: int = setting(64, "The most new tokens.")
    samples: int = setting(1, "How many answers.")
    temperature: float = setting(0.0, "0 takes the likeliest token.")
    top_p: float = setting(1.0, "Draw from the likeliest tokens that hold this much probability.")
    top_k: int | None = setting(None, "Draw from this many likeliest tokens.")
    seed: int = setting(0, "The sampling seed.")
    stop: list[str] | None = setting(None, "A string that ends the answer.")
    steps: int | None = setting(
        None, "Diffusion: steps in all (LLaDA 2.0, SDAR: a block). Default: one a token."
    )
    block_length: int | None = setting(
        None, "Diffusion: tokens a block. Default: one block (LLaDA 2.0: 32, SDAR: 4)."
    )
    threshold: float | None = setting(None, "Diffusion: fill by confidence, in place of --steps.")
    cache: str | None = setting(None, "Diffusion: none (the default), prefix or dual.")
    factor: float | None = setting(None, "Diffusion: fill by Fast-dLLM's factor rule, as in 1.")
    entropy_bound: float | None = setting(
        None, "Diffusion: fill by the entropy-bounded rule, with this many nats, as in 0.1."
    )
    kl_threshold: float | None = setting(
        None, "Diffusion: fill by KLASS, with this KL divergence as stable, as in 0.015."
    )
    history_length: int | None = setting(None, "KLASS: stable passes before a fill. Default: 2.")
    editing_threshold: float | None = setting(
        None, "Diffusion: rewrite tokens over this confidence. Default for LLaDA 2.1: 0.9."
    )
    max_post_steps: int | None = setting(None, "Editing: passes over a full block. Default: 16.")
    dtype: str | None = setting(None, DTYPE_HELP)


def run(options: Options) -> None:
    from dlmjax.checkpoints.checkpoint import open_checkpoint
    from dlmjax.cost import Cost
    from dlmjax.decoding.sampler_flags import SamplerFlags
    from dlmjax.decoding.samplers import Stop
    from dlmjax.runtime.model import Model
    from dlmjax.runtime.prompts import checked_ids

    require(options.prompt, "--prompt must not be empty")
    require_count("samples", options.samples, MAX_SAMPLES)
    checkpoint = open_checkpoint(options.model)
    flags = SamplerFlags(
        **{each.name: getattr(options, each.name) for each in fields(SamplerFlags)}
    )
    sampler = flags.for_model(checkpoint.model_name).build(checkpoint.config)
    sampler, tokenizer = replace(sampler, stop=Stop(options.stop or ())), checkpoint.tokenizer
    sampler.fit(checkpoint.config, options.model)
    if tokenizer is None:
        raise DlmjaxError(f"{options.model} has no tokenizer")
    wants_chat = checkpoint.is_chat if options.chat is None else options.chat
    encode = tokenizer.chat if wants_chat and tokenizer.has_chat_template else tokenizer.encode
    prompt = checked_ids(encode(options.prompt), options.length, checkpoint.config, options.model)

    model = Model.from_checkpoint(checkpoint, options.dtype)
    [answers] = model.generate([prompt], sampler, samples=options.samples, seed=options.seed)
    for number, answer in enumerate(answers, 1):
        if len(answers) > 1:
            print(f"--- sample {number}")
        # A model must not be able to send commands to the terminal.
        print(
            _TERMINAL_CONTROLS.sub(lambda match: repr(match[0])[1:-1], str(answer.text)), flush=True
        )
    cost = sum((answer.cost for answer in answers), Cost())
    tokens = sum(len(answer.ids) for answer in answers)
    cut_off = ", cut off at --length" if any(each.finish == "length" for each in answers) else ""
    say(
        f"[{tokens} tokens, {cost.passes} passes, {cost.seconds:.2f} s after "
        f"{model.programs.compile_seconds:.1f} s of compilation{cut_off}]"
    )
