"""Inputs and outputs, with NumPy and Pillow as the judges of their formats."""

import json

import numpy as np
import pytest
from PIL import Image, ImageOps
from tflite_builder import Quant
from tflite_oracle import litert_steps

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
    assert "6x5 RGB and normalised with --mean 127.5 --std 127.5" in tosac("run", model, "-i", path).stderr
    np.testing.assert_allclose(through(model, "-i", path), planes / 127.5 - 1, atol=1e-6)
    result = through(model, "-i", path, "--mean=-1,2,3", "--std=4")
    np.testing.assert_array_equal(result, (planes - np.reshape([-1, 2, 3], (3, 1, 1))) / 4)

    model = echo({"x": picture[None].view(np.int8)}, Quant(0.5, 10))
    result = through(model, "-i", path, "--mean=100", "--std=1")[0]
    np.testing.assert_array_equal(result, np.clip(2 * (picture.astype(int) - 100) + 10, -128, 127))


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


def test_too_few_labels_are_refused(tosac, digits, tmp_path):
    (tmp_path / "labels").write_text("yes\nno\n")
    done = tosac("run", digits, "--labels", tmp_path / "labels", status=1)
    assert "has 2 labels, but the model scores 10 classes" in done.stderr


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
    assert "on 4 of 4" in tosac("check", model, "-i", saved(steps), "--keep-state").stdout
