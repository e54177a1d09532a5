"""The small models' tokenizer: a token for each ASCII character, whose id is its code.

That covers answers, traces, and the scored evidence that a solver reads.
"""

import tokenizers

from dlmjax.checkpoints.tokenizer import STEP_MARKER, Tokenizer

_END, _MASK, _UNKNOWN = "<|endoftext|>", "<|mask|>", "<|unknown|>"
_SPECIALS = [_END, _MASK, STEP_MARKER, _UNKNOWN]
_IDS = {token: id_ for id_, token in enumerate([*map(chr, range(128)), *_SPECIALS])}

END_ID, MASK_ID = _IDS[_END], _IDS[_MASK]
# In training data a step's marker carries its label. The model reads both as the real marker.
RIGHT_STEP_ID, WRONG_STEP_ID = _IDS[STEP_MARKER], len(_IDS)
VOCAB_SIZE = 136  # Rounded up to a multiple of 8, for the GPU's matrix units.


def build_tokenizer() -> Tokenizer:
    """Returns the tokenizer. It is byte-level, as transformers assumes for any Qwen2 model."""
    to_bytes = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    spelt = {to_bytes.pre_tokenize_str(token)[0][0]: id_ for token, id_ in _IDS.items()}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(spelt, [], unk_token=_UNKNOWN))
    backend.pre_tokenizer, backend.decoder = to_bytes, tokenizers.decoders.ByteLevel()
    backend.add_special_tokens(_SPECIALS)
    named = {"eos_token": _END, "pad_token": _END, "mask_token": _MASK, "unk_token": _UNKNOWN}
    return Tokenizer(backend, {"tokenizer_class": "PreTrainedTokenizerFast", **named})


def encode_padded(text: str, width: int) -> bytes:
    """Encodes ASCII text as the tokenizer does, but much quicker, and pads it with end tokens."""
    return text.encode("latin-1").ljust(width, bytes([END_ID]))
