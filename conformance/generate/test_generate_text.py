"""Text, templates, sampling, chats and bad folders."""

import json
import os
import pty
import subprocess
import time

import jinja2
import onnx
import pytest
from generate_decoders import (
    END,
    START,
    TEMPLATE,
    chat_tokens,
    random_decoder,
    scripted_decoder,
    sentencepiece_tokenizer,
)
from tosac import Generator

HELLO = chat_tokens(("user", "hi"))


@pytest.fixture
def says(tmp_path):
    """Makes a model that goes on with these bytes and tokens after `before`, and then ends."""

    def write(*parts: bytes | int, before=HELLO, **more):
        tokens = [token for part in parts for token in ([part] if isinstance(part, int) else part)]
        return scripted_decoder(tmp_path / "model", [*before, *tokens, END], **more)

    return write


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    return random_decoder(tmp_path_factory.mktemp("noisy") / "model", "plain", 200)


def chat(tosac, folder, lines: bytes, *flags):
    command = [tosac, "generate", folder, *flags]
    return subprocess.run(command, input=lines, capture_output=True, timeout=600, check=True)


def test_pieces_are_whole_characters(says):
    reply = Generator(says("é東🙂".encode(), START, b"!")).generate("hi")
    assert (next(reply), reply.tokens, reply.stop) == ("é", [0xC3, 0xA9], None)
    assert (list(reply), reply.stop, list(reply)) == (["東", "🙂", "!"], "end_token", [])


def test_a_character_that_is_cut_short_is_marked(says):
    assert list(Generator(says("a東".encode())).generate("hi", max_tokens=3)) == ["a", "\ufffd"]


def test_sentencepiece_drops_only_the_space_that_starts_a_message(says):
    folder = says(b" a b\n\xffc", " 東".encode(), before=[START] * 9)
    (folder / "tokenizer.json").write_text(sentencepiece_tokenizer())
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}!")
    generator = Generator(folder)
    continued = generator.generate("1234567", raw=True)
    assert (continued.prompt_tokens, "".join(continued)) == ([START, *b" 1234567"], " a b\n\ufffdc 東")
    answer = generator.generate("1234567")
    assert (answer.prompt_tokens, "".join(answer)) == ([*b" 1234567!"], "a b\n\ufffdc 東")


def test_any_of_the_end_tokens_ends_a_reply(tosac, says):
    done = tosac("generate", says(b"Yes. No", ends=[END, ord(".")]), "--prompt", "hi")
    assert (done.stdout, done.stderr) == ("Yes\n", "")


def test_a_full_context_is_reported(tosac, says):
    folder = says(b"abcdef")
    done = tosac("generate", folder, "--prompt", "hi", "--context", len(HELLO) + 3)
    assert (done.stdout, done.stderr) == ("abc\n", "note: the context of 10 tokens is full\n")
    done = tosac("generate", folder, "--prompt", "x" * 20, status=1)
    assert done.stderr == "error: the prompt has 25 tokens, but the context holds 14\n"
    done = chat(tosac, folder, b"hi\nmore\n", "--context=10")
    assert (done.stdout, done.stderr) == (b"abc\n", b"note: the context of 10 tokens is full\n")


def test_a_terminal_gets_no_commands(tosac, says):
    screen, terminal = pty.openpty()
    subprocess.run([tosac, "generate", says(b"\x1b[2J\ta"), "--prompt=hi"], stdout=terminal, check=True)
    os.close(terminal)
    with open(screen) as shown:
        assert shown.readline() == "\\u{1b}[2J\ta\n"


def test_a_chat_reads_only_what_is_new(tosac, says):
    turns = [("system", "Be brief"), ("user", "hi"), ("assistant", "Ho"), ("user", "and?")]
    folder = says(b"No", before=chat_tokens(*turns))
    done = chat(tosac, folder, b"\xef\xbb\xbfhi\r\n\nand?", "--system=Be brief", "--json")
    first, second = map(json.loads, done.stdout.splitlines())
    assert (first["text"], second["text"], second["prompt_tokens"]) == ("Ho", "No", chat_tokens(*turns))
    assert first["prompt_tokens_read"] == len(chat_tokens(*turns[:2]))
    assert second["prompt_tokens_read"] == len(chat_tokens(*turns)) - len(chat_tokens(*turns[:2])) - 2


def test_a_seed_decides_the_text(tosac, noisy):
    flags = ["--prompt=hi", "--max-tokens=30", "--temperature=1.5", "--top-k=40", "--top-p=0.9", "--json"]
    drawn = json.loads(tosac("generate", noisy, *flags).stdout)
    assert (
        json.loads(tosac("generate", noisy, *flags, "--seed", drawn["seed"]).stdout)["text"] == drawn["text"]
    )
    generator = Generator(noisy, threads=2)

    def text(**settings):
        return "".join(generator.generate("hi", max_tokens=30, **settings))

    same, other = (text(temperature=1.5, top_k=40, top_p=0.9, seed=drawn["seed"] + it) for it in (0, 1))
    assert same == drawn["text"] != other
    assert text() == text(temperature=9, top_k=1) == text(temperature=9, top_p=1e-6) != text(temperature=9)


def test_replies_may_take_turns(noisy):
    generator = Generator(noisy)
    alone = [list(generator.generate(prompt, max_tokens=20)) for prompt in ("one", "two")]
    replies = [generator.generate(prompt, max_tokens=20) for prompt in ("one", "two")]
    assert list(zip(*replies, strict=False)) == list(zip(*alone, strict=False))


LIKE_REAL_ONES = """\
{%- set state = namespace(turns=0) %}
{%- macro clean(text) %}{{ text.split('</think>')[-1].lstrip('\\n').strip() }}{% endmacro %}
{%- if tools is not none %}tools{% endif %}
{% for message in messages[::-1] %}
    {% if message.role.startswith('sys') %}{% continue %}{% endif %}
    {% set state.turns = state.turns + 1 %}
    {% generation %}{{ loop.index0 }} {{ clean(message['content']) | tojson }} {{ message.role | upper }}
    {%- endgeneration %}

{% endfor %}
{{ state.turns }}
{{ messages | selectattr('role', 'equalto', 'user') | list | length }} {{ strftime_now('%Y') }}
"""


@pytest.mark.parametrize("place", ["file", "string", "list"])
def test_a_template_is_rendered_as_jinja_does(says, place):
    turns = [("system", "s"), ("user", " {{ 1 }} "), ("assistant", "hm</think>\nso"), ("user", 'a "b"')]
    messages = [{"role": role, "content": text} for role, text in turns]
    folder = says(b"x" * 99)
    if place == "file":
        (folder / "chat_template.jinja").write_text(LIKE_REAL_ONES, "utf-8-sig", newline="\r\n")
    else:
        (folder / "chat_template.jinja").unlink()
        named = [{"name": "tools", "template": TEMPLATE}, {"name": "default", "template": LIKE_REAL_ONES}]
        config = {"chat_template": LIKE_REAL_ONES if place == "string" else named}
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
    jinja = jinja2.Environment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    template = jinja.from_string(
        LIKE_REAL_ONES.replace("endgeneration", "endwith").replace("generation", "with")
    )
    expected = template.render(messages=messages, tools=None, strftime_now=time.strftime)
    assert bytes(Generator(folder).generate(messages).prompt_tokens).decode() == expected


def test_without_a_template_a_prompt_is_continued(tosac, says):
    folder = says(b" two", before=b"one")
    assert tosac("generate", folder, "--prompt=one", "--raw").stdout == " two\n"
    (folder / "chat_template.jinja").unlink()
    assert tosac("generate", folder, "--prompt=one").stdout == " two\n"
    assert "has no chat template" in tosac("generate", folder, status=2).stderr
    assert "no chat template" in tosac("generate", folder, "--prompt=a", "--system=b", status=1).stderr
    assert "the prompt is empty" in tosac("generate", folder, "--prompt=", status=1).stderr


def replacing(old: str, new: str):
    return lambda path: path.write_text(path.read_text().replace(old, new))


def writing(content: bytes):
    return lambda path: path.write_bytes(content)


def changing(change):
    def edit(path):
        model = onnx.load(path)
        change(model.graph)
        onnx.save(model, path)

    return edit


def with_constant(name: str):
    return changing(lambda graph: graph.initializer.append(onnx.helper.make_tensor(name, 1, [], [0])))


def spoil_the_logits(graph):
    graph.initializer[0].raw_data = b"\xff" * len(graph.initializer[0].raw_data)


CONFIG, JINJA = "genai_config.json", "chat_template.jinja"
FAULTS = [
    (
        CONFIG,
        os.remove,
        "genai_config.json; expected a folder as ONNX Runtime GenAI's model builder writes it",
    ),
    (CONFIG, writing(b'{"model":\n{'), "genai_config.json: EOF while parsing an object at line 2"),
    (CONFIG, writing("{}".encode("utf-16")), "genai_config.json: it is not UTF-8 text"),
    (CONFIG, replacing("context_length", "length"), "genai_config.json: missing field `context_length`"),
    (CONFIG, replacing('length": 9', 'length": 0'), "genai_config.json: context_length is 0"),
    (CONFIG, replacing("257", '"end"'), "genai_config.json: eos_token_id is neither"),
    (CONFIG, replacing("model.onnx", "../model.onnx"), '"../model.onnx" is outside the folder'),
    (CONFIG, replacing("past_key%d", "k%d"), 'model.onnx: input "past_key0" f32[1,1,past,1] is none of'),
    (CONFIG, replacing('"key%d', '"k%d'), 'model.onnx: there is no output "k0"'),
    ("model.onnx", os.remove, "model.onnx: No such file"),
    ("model.onnx", writing(b"\x08\x0a\x3a\x7f"), "model.onnx: "),
    ("model.onnx", with_constant("position_ids"), 'there is no input "position_ids"'),
    ("model.onnx", with_constant("past_key0"), "export the decoder with its cache"),
    ("model.onnx", changing(lambda graph: graph.node[3].input.pop(0)), 'output "key0" is f32[1,1,1,1]'),
    ("model.onnx", changing(spoil_the_logits), "the logits after 7 tokens are not finite"),
    ("tokenizer.json", os.remove, "tokenizer.json; expected a folder"),
    ("tokenizer.json", writing(b"[]"), "tokenizer.json: "),
    ("tokenizer.json", writing(b"version https://git-lfs.github.com/spec/v1"), "run `git lfs pull`"),
    ("tokenizer_config.json", writing(b"{,}"), "tokenizer_config.json: key must be a string"),
    (JINJA, writing(b"\n{% if %}"), "chat_template.jinja: syntax error"),
    (JINJA, writing(b"{{ raise_exception('Roles must alternate') }}"), "Roles must alternate"),
    (JINJA, writing(b"{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}"), "fuel"),
]


@pytest.mark.parametrize(("name", "damage", "message"), FAULTS)
def test_a_bad_folder_gets_a_clear_error(tosac, says, name, damage, message):
    folder = says(b"a")
    damage(folder / name)
    done = tosac("generate", folder, "--prompt=hi", status=1)
    assert done.stderr.startswith("error: ")
    assert message in done.stderr


def test_wrong_arguments(tosac, says):
    folder = says(b"a")
    assert "name the folder" in tosac("generate", folder / "model.onnx", status=1).stderr
    assert "expected 2 to 9" in tosac("generate", folder, "--context=10", status=1).stderr
    for flag in ("--temperature=-1", "--temperature=nan", "--top-p=0", "--top-p=1.1", "--top-k=0", "--raw"):
        tosac("generate", folder, flag, status=2)
    assert "no effect" in tosac("generate", folder, "--prompt=hi", "--top-k=3").stderr

    generator = Generator(folder)
    for settings in ({"temperature": -1}, {"top_p": 0}, {"top_k": 0}, {"max_tokens": -1}, {"seed": -1}):
        with pytest.raises(ValueError, match=" is "):
            generator.generate("hi", **settings)
    for prompt in ([], [258], [-1], [0] * 10):
        with pytest.raises(ValueError, match="the prompt "):
            generator.logits(prompt)
    for prompt in (b"hi", ["hi"], [{"role": "user"}], [1.5]):
        with pytest.raises(TypeError):
            generator.generate(prompt)
    with pytest.raises(OSError, match="cannot read"):
        Generator(folder / "missing")
