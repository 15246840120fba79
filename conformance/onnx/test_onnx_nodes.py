"""The standard's own tests of single operators, from the onnx wheel, through `tosac.onnx_backend`."""

from pathlib import Path

import numpy as np
import onnx
import onnx.backend.test
import pytest
from onnx import numpy_helper
from onnx.backend.test.runner import Runner
from onnx_support import reference
from tosac import onnx_backend, onnxruntime

FOLDERS = sorted((Path(onnx.backend.test.__file__).parent / "data/node").iterdir())
# These expect the random numbers of NumPy's generator, which the standard does not ask for.
RANDOM = ("test_bernoulli", "test_training_dropout")
# These expect results that wrap where the standard says that they saturate, as ONNX Runtime's do.
WRAPPED = ("test_qlinearmatmul_2D_int8", "test_qlinearmatmul_3D_int8")


def load(folder: Path, stem: str, ports) -> list:
    def value(index, port):
        content = (folder / f"test_data_set_0/{stem}_{index}.pb").read_bytes()
        if port.type.HasField("sequence_type"):
            return numpy_helper.to_list(onnx.SequenceProto.FromString(content))
        if port.type.HasField("optional_type"):
            return numpy_helper.to_optional(onnx.OptionalProto.FromString(content))
        return numpy_helper.to_array(onnx.TensorProto.FromString(content))

    return [value(index, port) for index, port in enumerate(ports)]


def assert_similar(got, expected) -> None:
    """As the standard's runner compares, which cannot itself look at a scalar in a sequence."""
    if isinstance(expected, list):
        for mine, theirs in zip(got, expected, strict=True):
            assert_similar(mine, theirs)
    else:
        assert got.shape == expected.shape
        Runner.assert_similar_outputs([expected], [got], rtol=1e-3, atol=1e-7)


def check(folder: Path, run) -> None:
    model = onnx.load(folder / "model.onnx")
    feed = dict(
        zip([port.name for port in model.graph.input], load(folder, "input", model.graph.input), strict=True)
    )
    got, expected = list(run(model, feed)), load(folder, "output", model.graph.output)
    if folder.name.startswith(WRAPPED):
        expected = reference(model.SerializeToString()).run(None, feed)
    if folder.name.startswith("test_dft_inverse"):
        # The stored result has the noise of an f32 transform where the true one is 0.
        exact = np.fft.ifft(feed["x"].astype(np.float64) @ [1, 1j], axis=1)
        expected = [np.stack([exact.real, exact.imag], axis=-1).astype(np.float32)]
    assert_similar(got, expected)


def onnx_runtime_passes(folder: Path) -> bool:
    try:
        check(folder, lambda model, feed: reference(model.SerializeToString()).run(None, feed))
    except Exception:
        return False
    return True


@pytest.mark.parametrize("target", ["interp", pytest.param("host", marks=pytest.mark.long)])
def test_none_is_wrong_and_nine_in_ten_of_onnx_runtimes_pass(target):
    passed, refused, wrong = [], {}, {}
    for folder in FOLDERS:
        if folder.name.startswith(RANDOM) and "zero_ratio" not in folder.name:
            continue
        try:
            with np.errstate(all="ignore"):
                check(folder, lambda model, feed: onnx_backend.run_model(model, feed, target=target))
            passed.append(folder)
        except onnxruntime.NotImplemented as error:
            refused[folder] = " ".join(str(error).split("support:")[1].split())
        except Exception as error:
            wrong[folder.name] = " ".join(str(error).split())[:300]
    lacking = {folder.name: reason for folder, reason in refused.items() if onnx_runtime_passes(folder)}
    shared = sum(map(onnx_runtime_passes, passed))
    print(f"{len(passed)} of {len(FOLDERS)} pass, and {shared} of ONNX Runtime's {shared + len(lacking)}")
    print(*(f"{name}: {reason}" for name, reason in lacking.items()), sep="\n")
    assert not wrong, "\n".join(f"{name}: {reason}" for name, reason in wrong.items())
    assert shared >= 0.9 * (shared + len(lacking))
