"""Stands in for the few parts of ttnn that a named operator's test uses. A kernel takes 1 ns an element."""

import os

import numpy as np

bfloat16, float32, int32 = "bfloat16", "float32", "int32"
TILE_LAYOUT, ROW_MAJOR_LAYOUT = "tile", "row_major"
DRAM_MEMORY_CONFIG, L1_MEMORY_CONFIG = "dram", "l1"
uploads = []


def launch(name, device, nanoseconds):
    with open(os.environ["STAND_IN_KERNELS"], "a") as kernels:
        print(name, device, nanoseconds, sep=",", file=kernels)


def open_device(device_id):
    return device_id


def close_device(device):
    pass


def from_torch(tensor, dtype, layout, memory_config, device):
    uploads.append(f"{dtype}_{layout}_{memory_config}")
    return tensor.copy()


def operator(function, golden):
    def run(*operands):
        result = function(*operands)
        launch(uploads[-1], 0, result.size)
        return result

    run.golden_function = golden
    return run


synchronize_device = close_device
to_torch = np.asanyarray
add = operator(lambda a, b: a + b, np.add)
wrong_neg = operator(lambda a: a, np.negative)
