"""Text into the token ids that a model gets, and back into words."""

import json
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

_SHOWN = 40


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
        found = self._backend.encode_batch_fast(list(texts), add_special_tokens=False)
        return [encoding.ids for encoding in found]

    def prompts(self, texts: Sequence[str]) -> list[list[int]]:
        """A text that spells out BOS itself does not get a second one."""
        start = [] if self.bos is None else [self.bos]
        return [ids if ids[:1] == start or not ids else start + ids for ids in self.plain(texts)]

    def answer(self, prompt: str, text: str) -> list[int]:
        """The tokens of `text` where it follows `prompt`.

        Alone, it would get a leading space from SentencePiece. It is taken alone only where it
        would merge with the prompt's last token, which the model has by then been given.
        """
        tail = prompt[max(prompt.rstrip().rfind(" "), 0) :]
        if (tail, text) not in self._answers:
            before, joined, alone = self.plain([tail, tail + text, text])
            follows = len(joined) > len(before) and joined[: len(before)] == before
            self._answers[tail, text] = joined[len(before) :] if follows else alone
        return self._answers[tail, text]

    def words(self, candidates: Iterable[str]) -> dict[str, int]:
        """The id of each candidate that is one known token after a space."""
        found = {word: self.answer("the", f" {word}") for word in candidates}
        return {w: ids[0] for w, ids in found.items() if len(ids) == 1 and ids != [self.unknown]}

    def texts(self, tokens: Sequence[int]) -> list[str]:
        """Each token as it reads after another, since some decoders drop a first leading space."""
        decode = partial(self._backend.decode_batch, skip_special_tokens=False)
        twice, once = (decode([[token] * n for token in tokens]) for n in (2, 1))
        return [b[len(a) :] if b.startswith(a) else a for a, b in zip(once, twice, strict=True)]

    def show(self, ids: Sequence[int]) -> str:
        """Each token in quotes, so that spaces can be seen; of a long list, the two ends."""
        if len(ids) > _SHOWN:
            half = _SHOWN // 2
            return f"{self.show(ids[:half])} ({len(ids) - _SHOWN} more) {self.show(ids[-half:])}"
        return " ".join(quoted(text) for text in self.texts(ids))


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def printable(text: str) -> str | None:
    """A token's text for a table: None for a control character or a part of a character."""
    return text if text.isprintable() and "\N{REPLACEMENT CHARACTER}" not in text else None
