"""Runs one ttnn operator once. `tosac ttperf` writes this file out and names the operator in it."""

import os
from collections.abc import Iterator
from typing import Any

import pytest
import torch
import ttnn

OPERATOR = "@operator@"

# Tensors and numbers to try, fewest first. A binding refuses a wrong list before it starts a kernel.
SIGNATURES = [(tensors, numbers) for numbers in range(3) for tensors in range(1, 5)]
NUMBERS = (0.5, 1.0)
OVERRIDES: dict[str, tuple[int, tuple[float, ...]]] = {
    "clamp": (1, NUMBERS),
    "clip": (1, NUMBERS),
    "cumprod": (1, (-1,)),
    "cumsum": (1, (-1,)),
    "polygamma": (1, (1,)),
}


def setting(name: str, default: str) -> str:
    return os.environ.get(f"TTPERF_CUSTOM_{name}", default)


@pytest.fixture
def device() -> Iterator[Any]:
    opened = ttnn.open_device(device_id=0)
    yield opened
    ttnn.close_device(opened)


def operand() -> Any:
    """Values inside the domain of nearly every operator."""
    shape = [int(extent) for extent in setting("SHAPE", "1, 1, 32, 32").strip("()").split(",")]
    dtype = getattr(torch, setting("DTYPE", "bfloat16"))
    if not dtype.is_floating_point:
        return torch.randint(1, 16, shape, dtype=dtype)
    offset = 2.0 if OPERATOR.startswith(("acosh", "multigammaln")) else 0.1
    return (torch.rand(shape) * 0.8 + offset).to(dtype)


def upload(tensor: Any, device: Any) -> Any:
    return ttnn.from_torch(
        tensor,
        dtype=getattr(ttnn, setting("DTYPE", "bfloat16")),
        layout=getattr(ttnn, f"{setting('LAYOUT', 'tile').upper()}_LAYOUT"),
        memory_config=getattr(ttnn, f"{setting('MEMORY_CONFIG', 'dram').upper()}_MEMORY_CONFIG"),
        device=device,
    )


def compare(function: Any, result: Any, arguments: list[Any]) -> None:
    """Checks a forward operator against ttnn's own reference, where that takes the same arguments."""
    golden = getattr(function, "golden_function", None)
    if golden is None or OPERATOR.endswith("_bw"):
        return
    try:
        expected = golden(*arguments)
    except (TypeError, KeyError):
        return
    found = ttnn.to_torch(result).float().reshape(expected.shape)
    torch.testing.assert_close(found, expected.float(), rtol=0.05, atol=0.05, equal_nan=True)


def run_operator(device: Any) -> None:
    function = getattr(ttnn, OPERATOR, None)
    if function is None:
        pytest.fail(f"ttnn has no operator {OPERATOR!r}")
    torch.manual_seed(0)
    hosts = [operand() for _ in range(4)]
    tensors = [upload(host, device) for host in hosts]
    usual = [(count, NUMBERS[:numbers]) for count, numbers in SIGNATURES]
    for count, numbers in [OVERRIDES[OPERATOR]] if OPERATOR in OVERRIDES else usual:
        try:
            result = function(*tensors[:count], *numbers)
        except TypeError:
            continue
        ttnn.synchronize_device(device)
        compare(function, result, [*hosts[:count], *numbers])
        return
    pytest.fail(f"ttnn.{OPERATOR} takes more than tensors and numbers: profile it through a test of your own")


TestEltwiseOperations = type(
    "TestEltwiseOperations", (), {f"test_{OPERATOR}": lambda self, device: run_operator(device)}
)
