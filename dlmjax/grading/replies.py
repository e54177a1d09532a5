"""Cuts a generation down to the model's reply: no other turns, and no finished thinking."""

import re

_END_TOKEN = re.compile(r"<\|(?:eot_id|endoftext|end_of_text|im_end|role_end|end)\|>")
# How the common chat templates open a turn. The role is the one group that matches.
_TURN = re.compile(
    r"<\|im_start\|>(\w*)|<\|start_header_id\|>(\w+)<\|end_header_id\|>|<role>(\w+)</role>"
    r"|<start_of_turn>(\w+)|<[|\uff5c](system|user|assistant)[|\uff5c]>|\[(/?INST)\]"
    r"|^(system|user|human|assistant)(?::|$)",
    re.I | re.M,
)
_MODEL_ROLES = ("assistant", "model", "/inst")
_START_TOKENS = re.compile(r"(?:\s|<s>|<bos>|<[|\uff5c](?:begin|start)[^<>]*[|\uff5c]>)*")
_OTHER_END = re.compile(r"</s>|<eos>|<end_of_turn>|<\uff5cend.of.sentence\uff5c>")
_THINK_TAG = re.compile(r"<(/?)think(?:ing)?>", re.I)


def before_end(trace: str) -> str:
    """Returns the text before the first end token. Traces made elsewhere often keep theirs."""
    return _END_TOKEN.split(trace, maxsplit=1)[0]


def reply(generation: str) -> str:
    """Returns what the model said in its own turn, less the thinking that it finished."""
    return _without_thinking(_OTHER_END.split(before_end(_own_turn(generation)), maxsplit=1)[0])


def _own_turn(text: str) -> str:
    """Returns a transcript's last assistant turn, or else the text before any invented turn."""
    turns = list(_TURN.finditer(text))
    if not turns:
        return text
    own = [n for n, turn in enumerate(turns) if turn[turn.lastindex or 0].lower() in _MODEL_ROLES]
    opening = text[: turns[0].start()]
    ends_a_prompt = own[:1] == [0] and "\\boxed{" not in opening.replace("\\boxed{}", "")
    if not (ends_a_prompt or _START_TOKENS.fullmatch(opening)):
        return opening
    ends = [turn.start() for turn in turns[1:]] + [len(text)]
    said = [text[turns[n].end() : ends[n]] for n in own]
    return next((turn for turn in reversed(said) if turn.strip()), "")


def _without_thinking(text: str) -> str:
    kept: list[str] = []
    start, opened = 0, None
    for tag in _THINK_TAG.finditer(text):
        if tag[1]:
            # With no opening tag, the prompt opened it.
            kept = [] if opened is None else [*kept, text[start:opened]]
            start, opened = tag.end(), None
        elif opened is None:
            opened = tag.start()
    return "\n".join([*kept, text[start:]])
