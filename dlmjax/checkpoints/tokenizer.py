"""Text to ids and back, from a checkpoint's files alone: none of its code runs."""

import functools
import hashlib
import os
import re
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import jinja2
import tokenizers

from dlmjax.errors import DlmjaxError, require
from dlmjax.files import Json, digest, read_json, write_json

STEP_MARKER = "<extra_0>"
# In tokens: the most that one character's bytes are taken to span.
_TEMPLATE_TOKENS = ("bos_token", "eos_token", "pad_token")
# Put between the characters of a special token that a message spells. No text holds it by chance.
_ESCAPE = uuid.uuid4().hex

TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "vocab.json",
    "merges.txt",
)
_SURROGATE = re.compile("[\ud800-\udfff]")


class Tokenizer:
    """A model's tokenizer and chat template, for which text from outside stays text."""

    def __init__(
        self,
        backend: tokenizers.Tokenizer,
        settings: Json,
        chat_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Wraps `backend`. `settings` is the content of a `tokenizer_config.json`.

        `chat_options` are variables for the chat template.
        """
        backend.no_padding()
        backend.no_truncation()
        self._backend = backend
        self._settings = settings
        self._chat_options = chat_options or {}
        added = backend.get_added_tokens_decoder()
        self._specials = {token.content: id_ for id_, token in added.items() if token.special}

    @functools.cached_property
    def defined_ids(self) -> frozenset[int]:
        """The ids that stand for text. Models have more output rows than these."""
        return frozenset(self._backend.get_vocab().values())

    @property
    def chat_template(self) -> object:
        """The template's source, if there is one."""
        return self._settings.get("chat_template")

    @property
    def has_chat_template(self) -> bool:
        return bool(self.chat_template)

    @functools.cached_property
    def turn_end_id(self) -> int | None:
        """The special token that the chat template writes after an answer, if it writes one."""
        try:
            _, closing = self.around_answer([{"role": "user", "content": "Hello"}], "Hello")
        except DlmjaxError:
            return None
        return next((id_ for id_ in closing if id_ in self._specials.values()), None)

    @functools.cached_property
    def digest(self) -> str:
        """A digest of all that decides the ids of a text or a conversation."""
        rules = hashlib.sha256(self._backend.to_str().encode()).hexdigest()
        named = [self._named_token(name) for name in _TEMPLATE_TOKENS]
        return digest([rules, self.chat_template, named])

    def named_id(self, name: str) -> int | None:
        """Returns the id of the token that the settings give a role, such as `eos_token`."""
        return self.token_id(self._named_token(name) or "")

    def token_id(self, token: str) -> int | None:
        return self._backend.token_to_id(token)

    def spells_special_token(self, text: str) -> bool:
        return any(token in text for token in self._specials)

    def encode(self, text: str, *, start: bool = True, parse_special: bool = False) -> list[int]:
        """Returns a text's ids, after the start token if the tokenizer adds one and `start` is set.

        Text that spells a special token stays text, unless `parse_special` is set.
        """
        return self._encoder([text], parse_special).encode(text, add_special_tokens=start).ids

    def encode_all(
        self, texts: Sequence[str], *, start: bool, parse_special: bool
    ) -> list[list[int]]:
        """Does what `encode` does for many texts, on all cores."""
        encode = self._encoder(texts, parse_special).encode_batch_fast
        return [each.ids for each in encode(texts, add_special_tokens=start)]

    def decode(self, ids: Sequence[int]) -> str:
        """Returns the text of ids, special tokens included, and refuses an undefined id."""
        # The backend would drop these without a word.
        if not self.defined_ids.issuperset(ids):
            undefined = min(set(ids) - self.defined_ids)
            raise DlmjaxError(f"the token id {undefined} is not in the tokenizer's vocabulary")
        return self._backend.decode(ids, skip_special_tokens=False)

    def text_lengths(self, ids: Sequence[int]) -> list[int]:
        """Counts the characters that each token adds. One that spans tokens counts for the last."""
        stream = tokenizers.decoders.DecodeStream(skip_special_tokens=False)
        return [len(stream.step(self._backend, id_) or "") for id_ in ids]

    def chat(self, messages: str | Sequence[Mapping[str, str]], opening: str = "") -> list[int]:
        """Returns the ids of a conversation, or of one user turn, then of the answer's `opening`.

        Only the template's own special tokens count: text that spells one stays text.
        """
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        rendered = self._render(messages, add_generation_prompt=True)
        return self._encode_rendered(rendered + self._escape(opening))

    def around_answer(
        self, messages: Sequence[Mapping[str, str]], opening: str = ""
    ) -> tuple[list[int], list[int]]:
        """Returns a finished conversation's ids up to its answer's `opening`, and after its answer.

        The answer is rendered as the assistant's turn, as a reward model reads it. That can differ
        from `chat`, since a template may treat its last turn specially.
        """
        rest = uuid.uuid4().hex
        answer = {"role": "assistant", "content": opening + rest}
        parts = self._render([*messages, answer], add_generation_prompt=False).split(rest)
        require(len(parts) == 2, "the model's chat template does not write the assistant's turn")
        return self._encode_rendered(parts[0]), self._encode_rendered(parts[1])

    def ids_that_may_write(self, characters: str) -> list[int]:
        """Returns every token whose text can hold one of `characters`, or some of its bytes."""
        wanted = set(characters if characters.isascii() else characters + "\ufffd")
        return [id_ for id_, text in self._token_texts.items() if not wanted.isdisjoint(text)]

    def render(self, messages: Sequence[Mapping[str, str]], **options: bool) -> str:
        """Returns the chat template's text, in which a message can spell special tokens."""
        require(self.has_chat_template, "this model has no chat template")
        try:
            return self._template.apply_chat_template(  # type: ignore[attr-defined]
                messages, tokenize=False, **options, **self._chat_options
            )
        except jinja2.TemplateError as error:
            raise DlmjaxError(f"the model's chat template failed: {error}") from error

    def save(self, folder: Path) -> None:
        self._backend.save(str(folder / "tokenizer.json"))
        write_json(folder / "tokenizer_config.json", self._settings)

    @functools.cached_property
    def _token_texts(self) -> dict[int, str]:
        # Doubled, because some decoders strip a space from the start of the text.
        pairs = [[id_, id_] for id_ in self.defined_ids]
        texts = self._backend.decode_batch(pairs, skip_special_tokens=False)
        return dict(zip(self.defined_ids, texts, strict=True))

    def _named_token(self, name: str) -> str | None:
        return _content(self._settings.get(name))

    @functools.cached_property
    def _special_pattern(self) -> re.Pattern[str]:
        """Matches a special token, the longest where several begin alike, or nothing if none."""
        tokens = sorted(self._specials, key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, tokens)) or '(?!)'})")

    def _escape(self, text: str) -> str:
        """Breaks up the special tokens that a text spells, so that they pass through as text."""
        return self._special_pattern.sub(lambda match: _ESCAPE.join(match[0]), text)

    def _encoder(self, texts: Sequence[str], parse_special: bool) -> tokenizers.Tokenizer:
        """Checks texts, and returns the backend, set up to encode them."""
        require(not any(map(_SURROGATE.search, texts)), "the text is not valid Unicode")
        self._backend.encode_special_tokens = not parse_special
        return self._backend

    def _encode_rendered(self, text: str) -> list[int]:
        """Encodes a rendered template: its own special tokens as such, and escaped ones as text."""
        if _ESCAPE not in text:
            return self.encode(text, start=False, parse_special=True)
        ids = []
        for piece in self._special_pattern.split(text):
            is_special = piece in self._specials
            ids += self.encode(piece.replace(_ESCAPE, ""), start=False, parse_special=is_special)
        return ids

    def _render(self, messages: Sequence[Mapping[str, str]], *, add_generation_prompt: bool) -> str:
        """Returns the chat template's text, with the messages escaped."""
        escaped = [{**turn, "content": self._escape(turn["content"])} for turn in messages]
        return self.render(escaped, add_generation_prompt=add_generation_prompt)

    @functools.cached_property
    def _template(self) -> object:
        named = {name: self._named_token(name) for name in _TEMPLATE_TOKENS}
        return _transformers().PreTrainedTokenizerFast(
            tokenizer_object=self._backend, chat_template=self.chat_template, **named
        )


def read_tokenizer(folder: Path, chat_options: Mapping[str, Any] | None = None) -> Tokenizer | None:
    """Returns the folder's tokenizer, or None if it has none."""
    whole, settings_file, template, vocabulary, _ = (folder / name for name in TOKENIZER_FILES)
    if not (whole.exists() or vocabulary.exists()):
        return None
    settings = read_json(settings_file) if settings_file.exists() else {}
    try:
        if template.exists():
            settings["chat_template"] = template.read_text(encoding="utf-8-sig")
        if whole.exists():
            backend = tokenizers.Tokenizer.from_str(whole.read_text(encoding="utf-8-sig"))
        else:
            backend = _qwen_backend(folder, settings)
        _respell_mask(backend, settings)
        _add_listed_tokens(backend, settings)
    except Exception as error:  # `tokenizers` raises plain Exception.
        raise DlmjaxError(f"cannot read the tokenizer in {folder}: {error}") from error
    if backend.token_to_id(STEP_MARKER) is not None:
        backend.add_special_tokens([STEP_MARKER])  # So that text which spells it stays text.
    mask, added = _content(settings.get("mask_token")), backend.get_added_tokens_decoder().values()
    # SDAR's mask is not special, so text that spells it would become one.
    backend.add_special_tokens(
        [each for each in added if each.content == mask and not each.special]
    )
    # Base LLaDA ships the chat template of its tuned sibling, without the tokens that it needs.
    header = "<|start_header_id|>"
    if header in str(settings.get("chat_template")) and backend.token_to_id(header) is None:
        del settings["chat_template"]
    return Tokenizer(backend, settings, chat_options)


def _content(token: Any) -> str | None:
    """Returns the text of a token that the settings name, in either of their forms."""
    return token["content"] if isinstance(token, dict) else token


def _respell_mask(backend: tokenizers.Tokenizer, settings: Json) -> None:
    """Gives the settings the backend's spelling of the mask, since SDAR's files have two."""
    added = backend.get_added_tokens_decoder()
    for id_, token in settings.get("added_tokens_decoder", {}).items():
        if token["content"] == _content(settings.get("mask_token")) and int(id_) in added:
            spelling = added[int(id_)].content
            if "mask" in spelling.lower():
                token["content"] = settings["mask_token"] = spelling


def _qwen_backend(folder: Path, settings: Json) -> tokenizers.Tokenizer:
    """Builds Qwen's tokenizer from a vocabulary and merges, which are all that Dream ships."""
    name = str(settings.get("tokenizer_class"))
    require(name.startswith(("Dream", "Qwen2")), f"a {name} needs its tokenizer.json")
    files = (str(folder / "vocab.json"), str(folder / "merges.txt"))
    vocabulary, merges = tokenizers.models.BPE.read_file(*files)
    return _transformers().Qwen2Tokenizer(vocab=vocabulary, merges=merges).backend_tokenizer


def _add_listed_tokens(backend: tokenizers.Tokenizer, settings: Json) -> None:
    """Adds the tokens that `tokenizer_config.json` lists, and checks that they get its ids."""
    listed = {int(id_): token for id_, token in settings.get("added_tokens_decoder", {}).items()}
    backend.add_tokens([tokenizers.AddedToken(**listed[id_]) for id_ in sorted(listed)])
    for id_, token in listed.items():
        content = token["content"]
        require(backend.token_to_id(content) == id_, f"its files disagree on the id of {content}")


def _transformers() -> ModuleType:
    """Imports transformers, which takes seconds, without its advice to install PyTorch."""
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    import transformers

    return transformers
