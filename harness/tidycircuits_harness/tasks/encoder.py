"""Text into the token ids that a model gets, and back into words."""

import json
import re
from collections.abc import Iterable, Sequence
from datetime import date
from typing import Any

from tidycircuits_harness.models.loading import load_tokenizer
from tidycircuits_harness.models.sources import ModelSource
from tidycircuits_schemas.errors import InputError

_MOST_TOKENS_SHOWN = 40
# Some templates write today's date, with which a study would have other prompts tomorrow.
_TODAY = re.compile(r"""strftime_now\(\s*(['"])(?P<format>.*?)\1\s*\)""")
_DAY_OF_CHATS = date(2024, 7, 26)


class Encoder:
    """A tokenizer with one rule for special tokens: a prompt gets BOS once, and nothing else.

    Tokenizers differ in whether they add BOS or EOS unasked, so they are told to add neither.
    """

    def __init__(self, tokenizer: Any, *, bos: bool = True) -> None:
        self.tokenizer = tokenizer
        self.bos: int | None = tokenizer.bos_token_id if bos else None
        self.unknown: int | None = tokenizer.unk_token_id
        self._backend = tokenizer.backend_tokenizer
        self._backend.no_padding()
        self._backend.no_truncation()
        self._answers: dict[tuple[str, str], list[int]] = {}

    def plain(self, texts: Sequence[str]) -> list[list[int]]:
        """Each text's tokens, with no special one added."""
        encoded = self._backend.encode_batch_fast(list(texts), add_special_tokens=False)
        return [tokens.ids for tokens in encoded]

    def prompts(self, texts: Sequence[str]) -> list[list[int]]:
        """A text that spells out BOS itself does not get a second one."""
        prompts = self.plain(texts)
        if self.bos is None:
            return prompts
        return [[self.bos, *ids] if ids and ids[0] != self.bos else ids for ids in prompts]

    def in_chat(self, text: str) -> str:
        """As a user's turn in the chat template, up to where the model's answer starts."""
        try:
            template = _TODAY.sub(_fixed_day, self.tokenizer.get_chat_template())
            wrapped: str = self.tokenizer.apply_chat_template(
                [{"role": "user", "content": text}],
                chat_template=template,
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=False,
            )
        except Exception as error:  # a template may raise anything
            raise InputError(f"the chat template fails on {quoted(text[:60])}: {error}") from error
        if text.strip() not in wrapped:
            raise InputError(f"the chat template leaves out the prompt {quoted(text[:60])}")
        return wrapped

    def answer(self, prompt: str, text: str) -> list[int]:
        """The tokens of `text` where it follows `prompt`.

        Alone, it would get a leading space from SentencePiece. It is taken alone only where it
        would merge with the prompt's last token, which the model has by then been given.
        """
        last_space = max(prompt.rstrip().rfind(" "), 0)
        last_word = prompt[last_space:]
        if (last_word, text) not in self._answers:
            before, joined, alone = self.plain([last_word, last_word + text, text])
            follows = len(joined) > len(before) and joined[: len(before)] == before
            self._answers[last_word, text] = joined[len(before) :] if follows else alone
        return self._answers[last_word, text]

    def words(self, candidates: Iterable[str]) -> dict[str, int]:
        """The id of each candidate that is one known token after a space."""
        single = {}
        for word in candidates:
            ids = self.answer("the", f" {word}")
            if len(ids) == 1 and ids[0] != self.unknown:
                single[word] = ids[0]
        return single

    def texts(self, tokens: Sequence[int]) -> list[str]:
        """Each token as it reads after another, since some decoders drop a first leading space."""
        decode = self._backend.decode_batch
        singles = decode([[token] for token in tokens], skip_special_tokens=False)
        doubles = decode([[token, token] for token in tokens], skip_special_tokens=False)
        return [
            double.removeprefix(single) if double.startswith(single) else single
            for single, double in zip(singles, doubles, strict=True)
        ]

    def text(self, ids: Sequence[int]) -> str:
        decoded: str = self._backend.decode(list(ids), skip_special_tokens=False)
        return decoded

    def spelt(self, ids: Sequence[int]) -> str:
        """A prompt as it was written, without the BOS that it was given."""
        return self.text(ids[1:] if len(ids) > 1 and ids[0] == self.bos else ids)

    def show(self, ids: Sequence[int]) -> str:
        """Each token in quotes, so that spaces can be seen; of a long list, the two ends."""
        if len(ids) > _MOST_TOKENS_SHOWN:
            half = _MOST_TOKENS_SHOWN // 2
            n_hidden = len(ids) - _MOST_TOKENS_SHOWN
            return f"{self.show(ids[:half])} ({n_hidden} more) {self.show(ids[-half:])}"
        return " ".join(quoted(text) for text in self.texts(ids))


def model_encoder(model: ModelSource, *, bos: bool = True, chat: bool = False) -> Encoder:
    """For a `chat`, BOS is left to the template."""
    tokenizer = load_tokenizer(model)
    if tokenizer is None and not model.location:
        raise InputError(f"text needs a tokenizer; give {model.label} one with `load(tokenizer=…)`")
    if tokenizer is None:
        raise InputError(f"text needs a tokenizer, and the folder {model.location} has none")
    if not tokenizer.is_fast:
        raise InputError(f"text needs a tokenizer.json, and {model.label} has none; give token ids")
    if chat and not tokenizer.chat_template:
        raise InputError(f"the tokenizer of {model.label} has no chat template; leave chat out")
    return Encoder(tokenizer, bos=bos and not chat)


def _fixed_day(call: re.Match[str]) -> str:
    return json.dumps(_DAY_OF_CHATS.strftime(call["format"]))


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def printable(text: str) -> str | None:
    """A token's text for a table: None for a control character or a part of a character."""
    return text if text.isprintable() and "\N{REPLACEMENT CHARACTER}" not in text else None
