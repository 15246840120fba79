"""The Signal operators against TFLite Micro, over several runs, since some keep state."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pytest
from flatbuffers import flexbuffers
from tflite_builder import Array, Graph, serialize, type_code
from tflite_oracle import Runner, difference, micro_steps

STEPS = 24
Result = tuple[type, Sequence[int]]


@dataclass
class Bench:
    """Many operators in one model. Each input has a value for every step."""

    graph: Graph = field(default_factory=Graph)
    stacks: list[Array] = field(default_factory=list)
    written: dict[int, int | slice] = field(default_factory=dict)
    """For outputs that the reference does not always write: the flag that vouches for one, or its range."""
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def input(self, stack: Array) -> int:
        self.stacks.append(stack)
        return self.graph.input(stack[0])

    def noise(self, dtype: type, *shape: int) -> Array:
        """Each step is quieter than the last, from the whole range of the type down to nearly nothing."""
        if dtype == np.float32:
            return self.rng.normal(0, 100, (STEPS, *shape)).astype(dtype)
        limits = np.iinfo(dtype)
        shifts = np.linspace(0, limits.bits - 1, STEPS).astype(dtype).reshape(-1, *[1] * len(shape))
        return self.rng.integers(limits.min, limits.max, (STEPS, *shape), dtype, endpoint=True) >> shifts

    def random(self, dtype: type, *shape: int) -> int:
        return self.input(self.noise(dtype, *shape))

    def add(self, name: str, inputs: list[int], *results: Result, **settings: object) -> list[int]:
        label = f"{name} {len(self.graph.operators)} {settings}"
        outputs = [
            self.graph.tensor(dtype, shape=shape, name=f"{label}: {number}")
            for number, (dtype, shape) in enumerate(results)
        ]
        self.graph.operator(f"Signal{name}", inputs, outputs, None, bytes(flexbuffers.Dumps(settings)))
        self.graph.output(
            *(at for at, (dtype, _) in zip(outputs, results, strict=True) if dtype != np.uint64)
        )
        return outputs

    def check(self, runner: Runner) -> None:
        model, outputs = serialize(self.graph), self.graph.outputs
        steps = [[np.asarray(stack[step]) for stack in self.stacks] for step in range(STEPS)]
        columns = zip(*micro_steps(model, steps, len(outputs)), strict=True)
        expected = dict(zip(outputs, map(np.stack, columns), strict=True))
        faults = []
        for tensor, got in zip(
            outputs, runner.run(model, self.stacks, len(outputs), "--keep-state"), strict=True
        ):
            want, part = expected[tensor].reshape(got.shape), self.written.get(tensor, slice(None))
            part = (..., part) if isinstance(part, slice) else expected[part].ravel()
            assert want[part].size > 0
            if fault := difference(got[part], want[part], tolerance=0):
                faults.append(f"{self.graph.tensors[tensor].name}: {fault}")
        assert not faults, "\n".join(faults)


def windows_and_energies(bench: Bench) -> None:
    for shape, shift in [((33,), 0), ((2, 3, 16), 12), ((1, 7), 31)]:
        weights = bench.graph.constant(bench.noise(np.int16, shape[-1])[0])
        bench.add("Window", [bench.random(np.int16, *shape), weights], (np.int16, shape), shift=shift)
    for start, end in [(0, 20), (3, 17)]:
        spectra = bench.noise(np.int16, 40)
        spectra[0, :10] = -32768
        [out] = bench.add(
            "Energy", [bench.input(spectra)], (np.uint32, [20]), start_index=start, end_index=end
        )
        bench.written[out] = slice(start, end)


def scaling(bench: Bench) -> None:
    """The reference's peak is peculiar once a sample is -32768."""
    for length in (1, 6, 37):
        samples, clipped = bench.noise(np.int16, length), bench.noise(np.int16, length)
        samples[-1] = 0
        clipped[np.arange(STEPS), bench.rng.integers(length, size=STEPS)] = -32768
        for stack in (samples, clipped):
            bench.add("FftAutoScale", [bench.input(stack)], (np.int16, [length]), (np.int32, []))


def transforms(dtype: type, lengths: Sequence[int]):
    def build(bench: Bench) -> None:
        for length in lengths:
            settings, rows = {"T": type_code(dtype), "fft_length": length}, [2] * (length < 20)
            samples = bench.random(dtype, *rows, length - length // 7)
            bench.add("Rfft", [samples], (dtype, [*rows, length + 2]), **settings)
            bench.add("Irfft", [bench.random(dtype, *rows, length + 2)], (dtype, [*rows, length]), **settings)

    return build


def filter_banks(bench: Bench) -> None:
    for channels, bins, least in [(1, 9, 0), (13, 70, 0), (10, 300, -32768)]:
        widths = bench.rng.integers(0, 9, channels + 1)
        weights = bench.rng.integers(least, 32768, (2, widths.sum()))
        starts = bench.rng.integers(0, bins - 8, channels + 1)
        tables = [
            bench.graph.constant(np.int16(x)) for x in (*weights, starts, widths.cumsum() - widths, widths)
        ]
        inputs = [bench.random(np.uint32, bins), *tables]
        [sums] = bench.add("FilterBank", inputs, (np.uint64, [channels]), num_channels=channels)
        bits = bench.input(np.arange(STEPS, dtype=np.int32) % 3 * 2)
        bench.add("FilterBankSquareRoot", [sums, bits], (np.uint32, [channels]))


def roots(bench: Bench) -> None:
    """Of the numbers on either side of each step, for roots of every size."""
    some = bench.noise(np.uint32, 200).ravel().tolist()
    near = [root + by for root in [1 << bits for bits in range(33)] for by in (-1, 0, 1)]
    squares = [root * root + by for root in some + near for by in (-1, 0, root, root + 1)]
    sums = np.array([min(max(x, 0), 2**64 - 1) for x in squares], np.uint64)
    inputs = [bench.graph.constant(sums), bench.input(np.arange(STEPS, dtype=np.int32))]
    bench.add("FilterBankSquareRoot", inputs, (np.uint32, sums.shape))


def logarithms(bench: Bench) -> None:
    for bits, scale in [(0, 1), (3, 64), (0, 1600), (7, 40_000)]:
        settings = {"input_correction_bits": bits, "output_scale": scale}
        bench.add("FilterBankLog", [bench.random(np.uint32, 500)], (np.int16, [500]), **settings)


def noise_and_gain(bench: Bench) -> None:
    for channels, extra_bits, clamping in [(40, 10, False), (7, 0, True), (8, 4, True)]:
        even, odd, least = bench.rng.integers(0, 1 << 14, 3).tolist()
        bench.add(
            "FilterBankSpectralSubtraction",
            [bench.input(bench.rng.permutation(bench.noise(np.uint32, channels)))],
            *[(np.uint32, [channels])] * 2,
            num_channels=channels,
            smoothing=even,
            one_minus_smoothing=(1 << 14) - even,
            alternate_smoothing=odd,
            alternate_one_minus_smoothing=(1 << 14) - odd,
            min_signal_remaining=least,
            smoothing_bits=extra_bits,
            spectral_subtraction_bits=14,
            clamping=clamping,
        )
    for shift, loudness in [(6, 0), (0, 9), (20, 3)]:
        channels = bench.input(bench.rng.permutation(bench.noise(np.uint32, 200).ravel()).reshape(STEPS, -1))
        gains = bench.graph.constant(bench.noise(np.int16, 125)[loudness])
        bench.add(
            "PCAN", [channels, bench.random(np.uint32, 200), gains], (np.uint32, [200]), snr_shift=shift
        )


def framers(bench: Bench) -> None:
    for rows, count, size, step in [([], 1, 12, 4), ([2], 2, 11, 3), ([], 5, 7, 4), ([3, 2], 1, 5, 5)]:
        for prefill in (False, True):
            inputs, result = [bench.random(np.int16, *rows, count * step)], (np.int16, [*rows, count, size])
            settings = {"frame_size": size, "frame_step": step, "prefill": prefill}
            frames, valid = bench.add("Framer", inputs, result, (np.bool_, []), **settings)
            bench.written[frames] = valid


def delays_and_stacks(bench: Bench) -> None:
    for shape, delay in [([5], 0), ([5], 3), ([2, 4], 11)]:
        bench.add("Delay", [bench.random(np.int16, *shape)], (np.int16, shape), delay_length=delay)
    for left, right, step in [(0, 0, 1), (1, 0, 1), (2, 1, 2), (0, 3, 4), (3, 2, 1)]:
        settings = {"stacker_left_context": left, "stacker_right_context": right, "stacker_step": step}
        results = [(np.int16, [(left + 1 + right) * 3]), (np.bool_, [])]
        stack, valid = bench.add("Stacker", [bench.random(np.int16, 3)], *results, num_channels=3, **settings)
        bench.written[stack] = valid


def overlaps(bench: Bench) -> None:
    for dtype in (np.int16, np.float32):
        for rows, count, size, step in [([], 1, 12, 4), ([2], 2, 11, 3), ([], 6, 7, 3), ([], 2, 5, 5)]:
            inputs, result = [bench.random(dtype, *rows, count, size)], (dtype, [*rows, count * step])
            bench.add("OverlapAdd", inputs, result, T=type_code(dtype), frame_step=step)


FAMILIES = {
    **{build.__name__: build for build in (windows_and_energies, scaling, filter_banks, roots, logarithms)},
    **{build.__name__: build for build in (noise_and_gain, framers, delays_and_stacks, overlaps)},
    **{f"transforms_{t.__name__}": transforms(t, [4, 16, 60]) for t in (np.int16, np.int32, np.float32)},
}


@pytest.mark.parametrize("name", FAMILIES)
def test_family(runner: Runner, name: str) -> None:
    FAMILIES[name](bench := Bench())
    bench.check(runner)


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.float32])
def test_longer_transforms(interpreter: Runner, dtype: type) -> None:
    transforms(dtype, [6, 10, 36, 400, 1024])(bench := Bench())
    bench.check(interpreter)


@pytest.mark.parametrize(
    ("name", "settings", "complaint"),
    [
        (
            "Rfft",
            {"T": 7, "fft_length": 14},
            "an fft_length of 14, which is odd or has a prime factor above 5",
        ),
        ("Rfft", {"T": 7, "fft_length": 4}, "rows of 8 are longer than its fft_length of 4"),
        ("Irfft", {"T": 7, "fft_length": 8}, "expected 10"),
        ("Energy", {"start_index": 0, "end_index": 5}, "end_index is 5; expected 0 to 4"),
        ("Delay", {"delay_length": -1}, "delay_length is -1"),
        ("Delay", {"delay_length": 1, "colour": 2}, "expected only delay_length"),
        ("Delay", {}, "delay_length"),
        ("Framer", {"frame_size": 4, "frame_step": 3, "prefill": False}, "not whole steps of 3"),
    ],
)
def test_bad_options_are_refused(interpreter: Runner, name: str, settings: dict, complaint: str) -> None:
    bench = Bench()
    bench.add(name, [bench.random(np.int16, 8)], (np.int16, [8]), **settings)
    message = interpreter.error(serialize(bench.graph))
    assert f"Signal{name}" in message and complaint in message
