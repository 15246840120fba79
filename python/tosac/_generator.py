"""Text from language models."""

import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from . import _native
from ._arrays import Array, Backend

Prompt = str | Sequence[Mapping[str, str]] | Sequence[int]


class Reply(Iterator[str]):
    """Yields a reply in pieces of whole characters, each as soon as it is computed."""

    def __init__(self, reply: "_native.Reply") -> None:
        self.prompt_tokens = reply.prompt_tokens()
        self.seed = reply.seed()
        self._reply = reply

    def __next__(self) -> str:
        if (piece := self._reply.piece()) is None:
            raise StopIteration
        return piece

    @property
    def tokens(self) -> list[int]:
        """The reply so far, without an end token."""
        return self._reply.tokens()

    @property
    def stop(self) -> Literal["end_token", "max_tokens", "context_full"] | None:
        """Why the reply ended, once it has."""
        return self._reply.stop()


class Generator:
    """A language model, from a folder as ONNX Runtime GenAI's model builder writes it.

    It has one cache, so a prompt that starts as the last one and its reply did costs only what is new.
    `context` is the most tokens in a prompt and its reply together; the default is the model's own.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        threads: int = 1,
        context: int | None = None,
        target: str | None = None,
        backend: Backend | None = None,
    ) -> None:
        if not hasattr(_native, "Generator"):
            raise RuntimeError("this tosac was built without the feature `generate`")
        _check_counts(context=context)
        options = _native.Options(target, threads, backend=backend)
        self._generator = _native.Generator(os.fsdecode(folder), options, context)
        self.context = self._generator.context()

    def generate(
        self,
        prompt: Prompt,
        *,
        raw: bool = False,
        max_tokens: int | None = None,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        seed: int | None = None,
    ) -> Reply:
        """Answers a user's message, a list of `{"role": ..., "content": ...}`, or a list of tokens.

        With `raw`, or without a chat template, a string is continued as it stands. At a `temperature` of 0
        the likeliest token is taken. Otherwise one is drawn from the `top_k` likeliest, and of those from the
        fewest whose chances reach `top_p`.
        """
        _check_counts(max_tokens=max_tokens, top_k=top_k, seed=seed)
        sampling = (temperature, top_k, top_p, seed)
        return Reply(self._generator.reply(self._plain(prompt, raw), max_tokens, sampling))

    def logits(self, prompt: Prompt, *, raw: bool = False) -> Array:
        """The logits of the token that follows a prompt."""
        return self._generator.logits(self._plain(prompt, raw))

    def _plain(self, prompt: Prompt, raw: bool) -> "_native._Prompt":
        if isinstance(prompt, str):
            return prompt if raw or not self._generator.has_chat_template() else [("user", prompt)]
        items: list[Any] = list(prompt)
        if items and all(isinstance(item, Mapping) for item in items):
            for item in items:
                if sorted(item) != ["content", "role"] or not all(
                    isinstance(it, str) for it in item.values()
                ):
                    raise TypeError(f"a message is {item!r}; expected a role and a content, both strings")
            return [(item["role"], item["content"]) for item in items]
        if isinstance(prompt, bytes) or not all(hasattr(item, "__index__") for item in items):
            raise TypeError("a prompt is a string, a list of messages or a list of tokens")
        tokens = list(map(operator.index, items))
        if wrong := [token for token in tokens if not 0 <= token < 2**32]:
            raise ValueError(f"the prompt has the token {wrong[0]}, which no model knows")
        return tokens


def _check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and count < 0:
            raise ValueError(f"{name} is {count}; it cannot be negative")
