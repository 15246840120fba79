"""Writes tiny decoders as GenAI folders, and runs them in ONNX Runtime.

A token below 256 is that byte. `START` and `END` frame each message.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import numpy_helper

START, END, VOCABULARY = 256, 257, 258
HEADS, SHARED_HEADS, HEAD_SIZE, LAYERS = 4, 2, 16, 2
WIDTH = HEADS * HEAD_SIZE
TEMPLATE = """\
{% for message in messages %}
{{ bos_token + message.role[0] + message.content + eos_token }}{% endfor %}
{% if add_generation_prompt %}
{{ bos_token }}a{% endif %}"""

# How attention is spelled: as GenAI's builder does, as PyTorch's exporter does, and with the keys and values
# of a layer in one tensor, as ONNX Runtime's own converter of GPT-2 does.
KINDS = ["grouped", "plain", "joined"]


def chat_tokens(*turns: tuple[str, str]) -> list[int]:
    """What `TEMPLATE` makes of roles and their texts."""
    framed = [[START, *(role[0] + text).encode(), END] for role, text in turns]
    return [token for message in framed for token in message] + [START, ord("a")]


def tokenizer(pieces: dict[str, int], **parts: object) -> str:
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False) | {"special": True}
    added = [{"id": number, "content": text, **flags} for number, text in [(START, "<s>"), (END, "</s>")]]
    model: dict[str, object] = {"type": "BPE", "vocab": pieces | {"<s>": START, "</s>": END}, "merges": []}
    model["byte_fallback"] = "<0x00>" in pieces
    return json.dumps({"version": "1.0", "added_tokens": added, "model": model, **parts})


def byte_level_tokenizer() -> str:
    """As GPT-2's, which spells each byte as a printable character."""
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in plain]
    pieces = {chr(byte): byte for byte in plain} | {chr(256 + at): byte for at, byte in enumerate(others)}
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    return tokenizer(pieces, pre_tokenizer=level, decoder=level)


def sentencepiece_tokenizer() -> str:
    """As Llama 2's: a text begins with `START` and a space, which decoding drops."""
    # The bytes that have a piece of their own are out of the model's reach.
    pieces = {f"<0x{byte:02X}>": byte for byte in range(256)}
    pieces |= {f"<0x{byte:02X}>": VOCABULARY + byte - 32 for byte in range(32, 127)}
    pieces |= {chr(byte): byte for byte in range(33, 127)}

    def replace(old: str, new: str) -> object:
        return {"type": "Replace", "pattern": {"String": old}, "content": new}

    strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    decoders = [replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}, strip]
    start, text = {"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
    frame: dict[str, object] = {
        "single": [start, text],
        "pair": [start, text, {"Sequence": {"id": "B", "type_id": 0}}],
    }
    frame["special_tokens"] = {"<s>": {"id": "<s>", "ids": [START], "tokens": ["<s>"]}}
    return tokenizer(
        pieces | {"▁": 32},
        normalizer={
            "type": "Sequence",
            "normalizers": [{"type": "Prepend", "prepend": "▁"}, replace(" ", "▁")],
        },
        decoder={"type": "Sequence", "decoders": decoders},
        post_processor={"type": "TemplateProcessing", **frame},
    )


def write(folder: Path, graph: str, constants: dict[str, NDArray[Any]], context: int, ends: object) -> Path:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]> {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    folder.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx")
    inputs = {"past_key_names": "past_key%d", "past_value_names": "past_value%d"}
    outputs = {"present_key_names": "key%d", "present_value_names": "value%d"}
    decoder = {"filename": "model.onnx", "head_size": HEAD_SIZE, "inputs": inputs, "outputs": outputs}
    config = {"context_length": context, "eos_token_id": ends, "decoder": decoder}
    (folder / "genai_config.json").write_text(json.dumps({"model": config}))
    (folder / "tokenizer.json").write_text(byte_level_tokenizer())
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"bos_token": "<s>", "eos_token": {"content": "</s>"}})
    )
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


GROUPED_PROLOGUE = """
    x0 = Gather(embedding, input_ids)
    ones = ReduceSum<keepdims = 0>(attention_mask, second_axis)
    last = Sub(ones, one)
    lengths = Cast<to = 6>(last)
    mask_shape = Shape(attention_mask)
    columns = Gather(mask_shape, one)
    total = Cast<to = 6>(columns)"""

GROUPED = f"""
    mixed#, key#, value# = com.microsoft.GroupQueryAttention
        <num_heads = {HEADS}, kv_num_heads = {SHARED_HEADS}, do_rotary = 1>
        (q#, k#, v#, past_key#, past_value#, lengths, total, cosines, sines)"""

PLAIN_PROLOGUE = """
    words = Gather(embedding, input_ids)
    places = Gather(positions, position_ids)
    x0 = Add(words, places)
    mask_shape = Shape(attention_mask)
    ids_shape = Shape(input_ids)
    total = Gather(mask_shape, one)
    new = Gather(ids_shape, one)
    first = Sub(total, new)
    columns = Range(zero, total, one)
    rows = Range(first, total, one)
    row = Unsqueeze(rows, second_axis)
    causal = LessOrEqual(columns, row)
    shown = Cast<to = 9>(attention_mask)
    visible = And(causal, shown)"""

PLAIN = "".join(
    f"{it}_split# = Reshape({it}#, split) {it}_heads# = Transpose<perm = [0, 2, 1, 3]>({it}_split#)\n"
    for it in "qkv"
)
PLAIN += """
    key# = Concat<axis = 2>(past_key#, k_heads#)
    value# = Concat<axis = 2>(past_value#, v_heads#)
    turned# = Transpose<perm = [0, 1, 3, 2]>(key#)
    scores# = MatMul(q_heads#, turned#)
    masked# = Where(visible, scores#, lowest)
    chances# = Softmax(masked#)
    sums# = MatMul(chances#, value#)
    tokens# = Transpose<perm = [0, 2, 1, 3]>(sums#)
    mixed# = Reshape(tokens#, merge)"""

JOINED = f"""
    past_key# = Gather(past_#, zero)
    past_value# = Gather(past_#, one)
    {PLAIN}
    one_key# = Unsqueeze(key#, first_axis)
    one_value# = Unsqueeze(value#, first_axis)
    present_# = Concat<axis = 0>(one_key#, one_value#)"""


def random_decoder(folder: Path, kind: str, context: int = 600) -> Path:
    """Its logits depend on every earlier token and on its place. It has no end token."""
    random, is_grouped = np.random.default_rng(0), kind == "grouped"
    heads = SHARED_HEADS if is_grouped else HEADS

    def noise(rows: int, columns: int, scale: float = WIDTH**-0.5) -> NDArray[Any]:
        return random.normal(0, scale, (rows, columns)).astype(np.float32)

    angles = np.arange(context)[:, None] * 0.5 ** np.arange(HEAD_SIZE // 2)
    numbers = {"zero": 0, "one": 1, "first_axis": [0], "second_axis": [1], "lowest": np.finfo(np.float32).min}
    numbers |= {"split": [0, 0, HEADS, HEAD_SIZE], "merge": [0, 0, WIDTH]}
    constants = {name: np.array(value) for name, value in numbers.items()}
    constants |= {"cosines": np.cos(angles, dtype=np.float32), "sines": np.sin(angles, dtype=np.float32)}
    constants |= {"embedding": noise(VOCABULARY, WIDTH, 1), "positions": noise(context, WIDTH, 1)}
    constants["head"] = noise(WIDTH, VOCABULARY)

    index = "int32" if kind == "joined" else "int64"
    inputs = [f"{index}[batch, new] input_ids", f"{index}[batch, all] attention_mask"]
    inputs += [] if is_grouped else [f"{index}[batch, new] position_ids"]
    outputs, body = (
        [f"float[batch, new, {VOCABULARY}] logits"],
        GROUPED_PROLOGUE if is_grouped else PLAIN_PROLOGUE,
    )
    for layer in range(LAYERS):
        for name, columns in {"q": WIDTH, "k": heads * HEAD_SIZE, "v": heads * HEAD_SIZE}.items():
            constants[f"to_{name}{layer}"] = noise(WIDTH, columns)
            body += f"\n{name}{layer} = MatMul(x{layer}, to_{name}{layer})\n"
        body += {"grouped": GROUPED, "plain": PLAIN, "joined": JOINED}[kind].replace("#", str(layer))
        body += f"\nx{layer + 1} = Add(x{layer}, mixed{layer})"
        if kind == "joined":
            inputs.append(f"float[2, batch, {heads}, past, size] past_{layer}")
            outputs.append(f"float[2, batch, {heads}, all, size] present_{layer}")
        else:
            inputs += [f"float[batch, {heads}, past, size] past_{it}{layer}" for it in ("key", "value")]
            outputs += [f"float[batch, {heads}, all, size] {it}{layer}" for it in ("key", "value")]
    body += f"\nlogits = MatMul(x{LAYERS}, head)"
    return write(
        folder, f"main ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {body} }}", constants, context, []
    )


def scripted_decoder(folder: Path, script: Sequence[int], ends: object = END) -> Path:
    """Whatever it is given, it says the script, which is as long as its context."""
    graph = """main (int64[1, new] input_ids, int64[1, all] attention_mask, int64[1, new] position_ids,
        float[1, 1, past, 1] past_key0) => (float[1, new, words] logits, float[1, 1, all, 1] key0) {
        logits = Gather(script, position_ids)
        numbers = Cast<to = 1>(input_ids)
        rows = Reshape(numbers, column)
        key0 = Concat<axis = 2>(past_key0, rows)
    }"""
    table = np.eye(VOCABULARY, dtype=np.float32)[[*script[1:], 0]]
    return write(folder, graph, {"script": table, "column": np.array([1, 1, -1, 1])}, len(script), ends)


def reference_logits(folder: Path, tokens: Sequence[int]) -> NDArray[Any]:
    """A row for each token, from one run of ONNX Runtime with an empty cache. Any GenAI folder will do."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    size = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"].get("head_size")
    rows = {"input_ids": tokens, "attention_mask": [1] * len(tokens), "position_ids": range(len(tokens))}
    feed = {}
    for port in session.get_inputs():
        if port.name in rows:
            feed[port.name] = np.array([rows[port.name]], port.type.removeprefix("tensor(")[:-1])
        else:
            *outer, _, heads, _, columns = port.shape
            feed[port.name] = np.zeros((*outer, 1, heads, 0, size or columns), np.float32)
    return np.asarray(session.run(["logits"], feed)[0][0])
