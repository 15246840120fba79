"""The cache and the chunks, on tiny decoders beside ONNX Runtime."""

import json

import numpy as np
import pytest
from generate_decoders import KINDS, VOCABULARY, chat_tokens, random_decoder, reference_logits
from tosac import Generator

CONTEXT = 600
TOKENS = np.random.default_rng(1).integers(VOCABULARY, size=CONTEXT).tolist()
# Around the least chunk, a whole one, each capacity, and the end of the context, where no chunk fits.
LENGTHS = [1, 2, 8, 9, 64, 65, 66, 130, 256, 257, 258, 330, 513, 514, 599, 600]


@pytest.fixture(scope="module", params=KINDS)
def folder(request, tmp_path_factory):
    return random_decoder(tmp_path_factory.mktemp(request.param) / "model", request.param, CONTEXT)


@pytest.fixture(scope="module")
def one_by_one(folder):
    generator = Generator(folder)
    return np.array([generator.logits(TOKENS[: length + 1]) for length in range(CONTEXT)])


def test_logits_are_those_of_onnx_runtime(folder, one_by_one):
    np.testing.assert_allclose(one_by_one, reference_logits(folder, TOKENS), atol=5e-4)


@pytest.mark.parametrize("threads", [1, 2])
def test_the_bytes_depend_on_neither_chunks_nor_threads(folder, one_by_one, threads):
    generator = Generator(folder, threads=threads)
    for length in LENGTHS:
        generator.logits([TOKENS[0] ^ 1])
        assert generator.logits(TOKENS[:length]).tobytes() == one_by_one[length - 1].tobytes(), length


def test_a_prompt_keeps_only_what_it_shares_with_the_cache(folder, one_by_one):
    generator = Generator(folder)
    for shared, length in [(0, 40), (37, 300), (299, 300), (270, 599), (5, 6)]:
        generator.logits(TOKENS[:shared] + [token ^ 1 for token in TOKENS[shared : shared + 90]])
        assert generator.logits(TOKENS[:length]).tobytes() == one_by_one[length - 1].tobytes(), length


def test_a_shorter_context_gives_the_same_bytes(folder, one_by_one):
    assert Generator(folder, context=70).logits(TOKENS[:70]).tobytes() == one_by_one[69].tobytes()


def test_the_command_takes_the_likeliest_tokens(tosac, folder):
    prompt = "Größe, 東京. " * 12
    reply = json.loads(tosac("generate", folder, "--prompt", prompt, "--max-tokens", 80, "--json").stdout)
    assert reply["prompt_tokens"] == chat_tokens(("user", prompt))
    assert (len(reply["tokens"]), reply["stop"], reply["seed"]) == (80, "max_tokens", None)
    logits = reference_logits(folder, reply["prompt_tokens"] + reply["tokens"][:-1])[-80:]
    assert reply["tokens"] == logits.argmax(axis=1).tolist()
    assert reply["text"] == bytes(it for it in reply["tokens"] if it < 256).decode(errors="replace")
    assert min(reply["load_s"], reply["prompt_tokens_per_s"], reply["tokens_per_s"]) > 0
