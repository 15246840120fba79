"""Inputs and outputs, with NumPy and Pillow as the judges of their formats."""

import json
import subprocess
import zipfile

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from PIL import Image, ImageOps
from tflite_builder import Quant, pack
from tflite_oracle import litert_steps
from tflite_shared_variables import write_and_read

RAMP = np.arange(24).reshape(2, 3, 4)


@pytest.fixture
def through(tosac, tmp_path):
    """The first output of a run."""

    def run(model, *flags):
        tosac("run", model, "--target=interp", "--output", tmp_path / "out.npy", *flags)
        return np.load(tmp_path / "out.npy")

    return run


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "i4", "i8", "f4"])
@pytest.mark.parametrize(("order", "endian"), [("C", "<"), ("F", "<"), ("C", ">"), ("F", ">")])
def test_arrays_in_any_order_come_back_as_they_were(echo, saved, through, dtype, order, endian):
    array = RAMP.astype(dtype)
    result = through(echo({"x": array}), "--input", saved(array.astype(endian + dtype, order=order)))
    np.testing.assert_array_equal(result, array, strict=True)


@pytest.mark.parametrize("shape", [(), (5,)])
@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_header_version_is_read(echo, through, tmp_path, shape, version):
    array = np.full(shape, 7, np.float32)
    with open(tmp_path / "x.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)
    np.testing.assert_array_equal(through(echo({"x": array}), "-i", tmp_path / "x.npy"), array, strict=True)


def test_raw_files_hold_the_bare_elements(tosac, echo, tmp_path):
    array = RAMP.astype(np.int16)
    array.tofile(tmp_path / "x.bin")
    tosac("run", echo({"x": array}), "--input", tmp_path / "x.bin", "--output", tmp_path / "y.bin")
    assert (tmp_path / "y.bin").read_bytes() == array.tobytes()


@pytest.mark.parametrize(
    ("array", "cut", "complaint"),
    [
        (np.zeros((1, 3)), 0, "the array is float64, not float32"),
        (np.zeros((3, 1), np.float32), 0, "shape is [3, 1], not [1, 3]"),
        (np.zeros((0, 3), np.float32), 0, "holds no samples"),
        (np.zeros((1, 3), np.float32), 1, "takes 12 bytes, but the file holds 11"),
        (np.zeros((1, 3), np.float32), 40, "header is cut short"),
        (np.zeros(3, "f4,f4"), 0, "holds records"),
        (np.array([None] * 3), 0, 'the array is "O"'),
    ],
)
def test_an_array_that_does_not_fit_is_refused(tosac, echo, saved, array, cut, complaint):
    path = saved(array)
    path.write_bytes(path.read_bytes()[: -cut or None])
    done = tosac("run", echo({"x": np.zeros((1, 3), np.float32)}), "--input", path, status=1)
    assert complaint in done.stderr and 'input.npy, for input "x" f32[1,3]' in done.stderr


def test_names_choose_inputs_and_the_rest_follow_in_order(echo, saved, tosac, tmp_path):
    arrays = {"a=1": np.int8([1]), "a": np.int8([2]), "../b": np.int8([3])}
    flags = ["-i", f"../b={saved(np.int8([3]), 'z')}", "-i", saved(np.int8([2]), "y=")]
    flags += ["-i", f"a=1={saved(np.int8([1]), 'x')}", "--output-dir", tmp_path / "out"]
    tosac("run", echo(arrays), *flags)
    written = {path.name: np.load(path).item() for path in (tmp_path / "out").iterdir()}
    assert written == {"a_1_out.npy": 1, "a_out.npy": 2, "output.._b_out.npy": 3}


def test_outputs_whose_names_clash_are_all_kept(echo, tosac, tmp_path):
    tosac(
        "run", echo({name: np.int8([0]) for name in ["a:b", "a/b", "A_b"]}), "--output-dir", tmp_path / "out"
    )
    assert len({path.name.lower() for path in (tmp_path / "out").iterdir()}) == 3


@pytest.mark.parametrize(
    ("names", "complaint"),
    [
        (["a="], 'no --input for "b"'),
        (["c=", "a="], 'the model has no input "c"; it has "a" f32[1,3], "b" f32[1,3]'),
        (["a=", "a="], 'names "a" twice'),
        (["", "", ""], "given 3 times"),
    ],
)
def test_wrong_input_names_are_wrong_usage(tosac, adder, saved, names, complaint):
    path = saved(np.zeros((1, 3), np.float32))
    assert complaint in tosac("run", adder, *(f"--input={name}{path}" for name in names), status=2).stderr


def test_without_inputs_the_data_is_random_and_seeded(tosac, adder):
    first, again, other = (tosac("run", adder, f"--seed={seed}") for seed in (1, 1, 2))
    assert "random data" in first.stderr
    assert first.stdout == again.stdout != other.stdout


@pytest.fixture
def picture():
    return np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8)


@pytest.mark.parametrize("extension", ["png", "bmp"])
def test_pixels_span_a_quantized_range(echo, through, picture, tmp_path, extension):
    Image.fromarray(picture).save(path := tmp_path / f"picture.{extension}")
    model = echo({"x": picture[None]}, Quant(0.0078, 127))
    np.testing.assert_array_equal(through(model, "-i", path)[0], picture)
    model = echo({"x": picture[None].view(np.int8)}, Quant(0.003, -128))
    np.testing.assert_array_equal(through(model, "-i", path)[0], picture.astype(int) - 128)


def test_normalisation_is_stated_and_can_be_set(tosac, echo, through, picture, tmp_path):
    Image.fromarray(picture).save(path := tmp_path / "picture.png")
    planes = picture.transpose(2, 0, 1)[None].astype(np.float32)
    model = echo({"x": planes})
    assert "--mean 127.5 --std 127.5 for -1 to 1" in tosac("run", model, "-i", path, status=1).stderr
    assert (
        "6x5 RGB and normalised with --mean 0 --std 255"
        in tosac("run", model, "-i", path, "--std=255").stderr
    )
    result = through(model, "-i", path, "--mean=-1,2,3", "--std=4")
    np.testing.assert_array_equal(result, (planes - np.reshape([-1, 2, 3], (3, 1, 1))) / 4)

    model = echo({"x": picture[None].view(np.int8)}, Quant(0.5, 10))
    result = through(model, "-i", path, "--mean=100", "--std=1")[0]
    np.testing.assert_array_equal(result, np.clip(2 * (picture.astype(int) - 100) + 10, -128, 127))


def add_metadata(path, mean, std, labels):
    """The numbers are fields of TFLite's metadata_schema.fbs."""
    builder = flatbuffers.Builder()

    def table(offsets, byte=None):
        builder.StartObject(8)
        for field, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(field, offset, 0)
        if byte:
            builder.PrependInt8Slot(*byte, 0)
        return builder.EndObject()

    def only(offset):
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    numbers = table(
        {field: builder.CreateNumpyVector(np.float32(it)) for field, it in enumerate([mean, std])}
    )
    picture = table({4: only(table({1: numbers}, (0, 1)))})
    scores = table({6: only(table({0: builder.CreateString("names.txt")}, (2, 2)))})
    builder.Finish(table({3: only(table({2: only(picture), 3: only(scores)}))}), b"M001")

    model, entry, buffer = (
        schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0),
        schema.MetadataT(),
        schema.BufferT(),
    )
    entry.name, entry.buffer, buffer.data = "TFLITE_METADATA", len(model.buffers), np.uint8(builder.Output())
    model.metadata, model.buffers = [entry], [*model.buffers, buffer]
    path.write_bytes(pack(model))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("names.txt", labels)
    return path


def test_metadata_normalises_pictures_and_names_classes(tosac, echo, through, tmp_path):
    Image.fromarray(np.uint8([[[10, 200, 90]]])).save(path := tmp_path / "dot.png")
    model = add_metadata(
        echo({"x": np.zeros((1, 1, 1, 3), np.float32)}), [2, 4, 6], [4], "red\ngreen\nblue\n"
    )
    report = json.loads(tosac("run", model, "-i", path, "--json").stdout)
    assert report["outputs"][0]["values"] == [2, 49, 21]
    assert [entry["label"] for entry in report["top"]] == ["green", "blue", "red"]
    assert through(model, "-i", path, "--std=2").ravel().tolist() == [5, 100, 45]

    for std, expected in [(510, [5, 100, 45]), (1, [10, 200, 90])]:
        model = add_metadata(echo({"x": np.zeros((1, 1, 1, 3), np.uint8)}, Quant(1 / 255, 0)), [0], [std], "")
        assert through(model, "-i", path).ravel().tolist() == expected


def test_published_metadata_is_read(tosac, shared):
    model = shared / "models/int8/mobilenet_v1_0.25_128_quant.tflite"
    done = tosac("run", model, "-i", shared / "images/parrot.jpg", "--top=1")
    assert done.stdout.split()[-1] == "macaw" and "--mean 127.5 --std 127.5, as the model's" in done.stderr


def test_a_photograph_is_turned_upright_and_resized_as_pillow_does(echo, through, shared, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(shared / "images/owl.jpg").reduce(4).save(
        path := tmp_path / "turned.jpg", exif=exif, subsampling=0
    )
    expected = np.asarray(
        ImageOps.exif_transpose(Image.open(path)).resize((40, 30), Image.Resampling.BILINEAR)
    )
    np.testing.assert_allclose(
        through(echo({"x": expected[None]}), "-i", path)[0], expected.astype(int), atol=2
    )


def test_clear_pixels_are_white(echo, through, tmp_path):
    Image.fromarray(np.uint8([[[0, 0], [0, 255]]] * 2)).save(path := tmp_path / "ink.png")
    result = through(echo({"x": np.zeros((1, 2, 2, 1), np.uint8)}), "-i", path)
    assert result.ravel().tolist() == [255, 0, 255, 0]


def test_a_damaged_picture_is_refused(tosac, digits, tmp_path):
    (tmp_path / "cut.png").write_bytes(digits.with_name("seven.png").read_bytes()[:200])
    assert "cannot decode the picture" in tosac("run", digits, "-i", tmp_path / "cut.png", status=1).stderr


@pytest.mark.parametrize(
    "content",
    [
        b"cat\ndog\nsea lion",
        b"\xef\xbb\xbfcat\r\ndog\r\nsea lion\r\n\r\n",
        b"cat\rdog\rsea lion\r",
        b"0  cat\n1  dog\n2  sea lion\n",
        b"2 sea lion\n0 cat\n1 dog\n",
        b'Animals\n\nindex;label\n3;"sea lion"\n;\n1;cat\n2;dog;\n',
        b"id,name,count\n1,dog,0\n2,sea lion,1\n0,cat,2\n",
        b"dog,1\nsea lion,2\ncat,0\n",
        b'Label\n"cat"\ndog\nsea lion\n',
        b"background\ncat\n\ndog\nsea lion\n",
        "cat\ndog\nsea lion\n".encode("utf-16"),
    ],
)
def test_label_files_as_people_save_them(tosac, echo, saved, tmp_path, content):
    scores = np.int8([[-3, 1, 5]])
    (tmp_path / "labels").write_bytes(content)
    done = tosac(
        "run",
        echo({"x": scores}, Quant(0.5, 1)),
        "-i",
        saved(scores),
        "--labels",
        tmp_path / "labels",
        "--json",
    )
    top = [(entry["label"], entry["score"]) for entry in json.loads(done.stdout)["top"]]
    assert top == [("sea lion", 2), ("dog", 0), ("cat", -2)]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("yes\nno\n", "has 2 labels, but the model scores 3 classes"),
        ("0 a\n1 b\n1 c\n", "lines 2 and 3 both have the index 1"),
        ("0 a\n1 b\n3 c\n", "no line has the index 2"),
        ("0 a\nb\n2 c\n", "line 2 has no index"),
    ],
)
def test_labels_that_do_not_fit_are_refused(tosac, echo, tmp_path, content, complaint):
    (tmp_path / "labels").write_text(content)
    model = echo({"x": np.int8([[1, 2, 3]])})
    assert complaint in tosac("run", model, "--labels", tmp_path / "labels", status=1).stderr


def test_numbers_in_names_are_no_indices(tosac, echo, saved, tmp_path):
    (tmp_path / "labels").write_text("50 km/h\n30 km/h\n70 km/h\n")
    scores = np.int8([[3, 2, 1]])
    done = tosac("run", echo({"x": scores}), "-i", saved(scores), "--labels", tmp_path / "labels", "--top=1")
    assert done.stdout.endswith("50 km/h\n")


@pytest.mark.parametrize(
    ("content", "outcome"),
    [
        ("a/1.npy,cat\na/2.npy,dog\nb/1.npy,cat\n", "(2 of 3)"),
        (
            'Test set\n\nlabel;file;by\nDog;b\\1.NPY;x\n0;a/1;x\n;;\n"dog";2.npy;x\ncat;c/9.npy;x\n',
            "(3 of 3)",
        ),
        ("/elsewhere/a/2.npy 0\n./a/1.npy 1\nset/b/1.npy 1\n", "(1 of 3)"),
        ("label\n0\n1.0\ndog\n", "(3 of 3)"),
        ("1.npy,cat\n2.npy,dog\n", 'line 1: "1.npy" may be'),
        ("a/1.npy,cat\na/2.npy,dog\nc/1.npy,dog\n", "no row names the sample"),
        ("a/1.npy,cat\na/2.npy,dog\nb/1.npy,cat\na/1.npy,dog\n", "lines 1 and 4 give"),
    ],
)
def test_truth_rows_are_matched_by_their_files(tosac, echo, tmp_path, content, outcome):
    for name, scores in {"a/1": [1, 0], "a/2": [0, 1], "b/1": [0, 1]}.items():
        (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / "set" / name, np.int8(scores))
    (labels := tmp_path / "labels").write_text("cat\ndog\n")
    (truth := tmp_path / "truth").write_text(content)
    flags = ["--target=interp", "-i", tmp_path / "set", "--labels", labels, "--truth", truth]
    done = tosac("run", echo({"x": np.int8([0, 0])}), *flags, status=int(not outcome.startswith("(")))
    assert outcome in done.stdout + done.stderr


def limited(limit, *command):
    words = ["bash", "-c", f'ulimit {limit}; exec "$@"', "-", *map(str, command)]
    return subprocess.run(words, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("flag", "name", "complaint"),
    [
        ("--input", "x.bin", "takes 784 bytes, but the file holds 5368709120"),
        ("--input", "x.png", "larger than the limit"),
        ("--input", "x.txt", "it is not a .npy"),
        ("--input", "one.npy", "the file holds more"),
        ("--input", "stack.npy", "take 1568 bytes"),
        ("--labels", "x.txt", "larger than the limit"),
        ("--truth", "x.txt", "larger than the limit"),
    ],
)
def test_a_huge_file_is_refused_without_being_read(tosac, digits, saved, tmp_path, flag, name, complaint):
    saved(np.zeros((1, 28, 28, 1), np.int8), "one"), saved(np.zeros((2, 28, 28, 1), np.int8), "stack")
    with open(tmp_path / name, "ab") as file:
        file.truncate(5 << 30)
    done = limited("-v 1000000", tosac, "run", digits, "--target=interp", flag, tmp_path / name)
    assert done.returncode == 1 and complaint in done.stderr


@pytest.mark.parametrize("limit", ["-f 4", "-f 4; trap '' XFSZ"], ids=["killed", "full"])
def test_a_write_that_fails_midway_leaves_the_old_files(tosac, digits, tmp_path, limit):
    old = {name: name.encode() for name in ("out.npy", "model.tosa", "model.h", "model.c")}
    for name, content in old.items():
        (tmp_path / name).write_bytes(content)
    for command in [
        ("run", "op:abs", "--shape=9000", "--target=interp", "-o", tmp_path / "out.npy"),
        ("compile", digits, "--emit=tosa", "-o", tmp_path / "model.tosa"),
        ("compile", digits, "--emit=c", "-o", tmp_path),
    ]:
        assert limited(limit, tosac, *command).returncode != 0
        assert {path.name: path.read_bytes() for path in tmp_path.glob("[!.]*")} == old


def test_dev_stdout_is_a_file_too(tosac, digits):
    assert tosac("compile", digits, "--emit=mlir", "-o", "/dev/stdout").stdout.count("tosa.conv2d") >= 3


@pytest.mark.parametrize("target", ["host", "interp"])
def test_a_state_file_carries_variables_between_signatures(tosac, saved, tmp_path, target):
    """The values are those that conformance/python checks against LiteRT."""
    (model := tmp_path / "model.tflite").write_bytes(write_and_read())

    def run(signature, x):
        flags = ["--target", target, "--signature", signature, "--state", tmp_path / "state.npz", "--json"]
        return json.loads(tosac("run", model, "-i", saved(np.float32(x)), *flags).stdout)["outputs"][0][
            "values"
        ]

    assert [run("read", [10, 20]), run("write", [1, 2]), run("read", [10, 20])] == [
        [15, 26],
        [1, 2],
        [11, 22],
    ]
    assert np.load(tmp_path / "state.npz")["kept"].tolist() == [1, 2]
    assert json.loads(tosac("inspect", model, "--json").stdout)["signatures"] == [
        {"key": key, "inputs": ["x"], "outputs": ["y"]} for key in ("write", "read")
    ]


@pytest.mark.parametrize("shape", [(4, 3), (4, 1, 3)])
def test_a_stack_runs_sample_by_sample_beside_a_fixed_input(adder, saved, through, shape):
    stack, fixed = np.arange(12, dtype=np.float32).reshape(shape), np.float32([[10, 20, 30]])
    result = through(adder, "-i", saved(stack, "a"), "-i", saved(fixed, "b"))
    np.testing.assert_array_equal(result, stack.reshape(4, 1, 3) + fixed, strict=True)


def test_stacks_of_different_lengths_are_refused(tosac, adder, saved):
    inputs = [f"--input={saved(np.zeros((count, 3), np.float32), str(count))}" for count in (2, 3)]
    assert "different numbers of samples: [2, 3]" in tosac("run", adder, *inputs, status=1).stderr


def test_a_folders_files_run_in_the_order_of_their_numbers(echo, through, tmp_path):
    (tmp_path / "steps").mkdir()
    (tmp_path / "steps/README").write_text("not a sample")
    for step in (10, 2, 1):
        np.save(tmp_path / f"steps/step{step}.npy", np.int8([step]))
    assert through(echo({"x": np.int8([0])}), "-i", tmp_path / "steps").tolist() == [[1], [2], [10]]


def test_accuracy_comes_from_subfolders_or_a_list(tosac, digits, saved, tmp_path):
    for name in ["seven/a.png", "seven/b.png", "two/c.png"]:
        (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "set" / name).write_bytes(digits.with_name("seven.png").read_bytes())
    command = ["run", digits, "-i", tmp_path / "set", "--labels", digits.with_name("labels.txt")]
    assert "accuracy 66.67 % (2 of 3)" in tosac(*command).stdout
    assert "(1 of 3)" in tosac(*command, "--truth", saved([7, 1, 1])).stdout
    (tmp_path / "truth").write_text("7\nseven\nSeven\n")
    assert "(3 of 3)" in tosac(*command, "--truth", tmp_path / "truth").stdout
    (tmp_path / "truth").write_text("7\nseven\nsept\n")
    assert 'line 3: "sept"' in tosac(*command, "--truth", tmp_path / "truth", status=1).stderr


def test_state_is_kept_only_on_request(tosac, shared, saved, tmp_path):
    model = shared / "models/wide/trained_lstm_int8.tflite"
    steps = np.random.default_rng(0).integers(-128, 128, (4, 1, 28, 28), np.int8)
    kept = np.stack([outputs[0] for outputs in litert_steps(model.read_bytes(), [[step] for step in steps])])
    fresh = np.stack([litert_steps(model.read_bytes(), [[step]])[0][0] for step in steps])
    assert not np.array_equal(kept, fresh)
    for flags, expected in [(["--keep-state"], kept), ([], fresh)]:
        tosac("run", model, "-i", saved(steps), "-o", tmp_path / "out.npy", *flags)
        np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), expected)
    for half in (slice(0, 2), slice(2, 4)):
        tosac(
            "run", model, "-i", saved(steps[half]), "-o", tmp_path / "out.npy", "--state", tmp_path / "s.npz"
        )
        np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), kept[half])
    assert "on 4 of 4" in tosac("check", model, "-i", saved(steps), "--keep-state").stdout
