"""Stands in for the few parts of PyTorch that a named operator's test uses."""

from types import SimpleNamespace

import numpy as np

bfloat16 = float32 = SimpleNamespace(is_floating_point=True)
manual_seed = np.random.seed
testing = SimpleNamespace(assert_close=np.testing.assert_allclose)


class Tensor(np.ndarray):
    def to(self, dtype):
        return self

    def float(self):
        return self


def rand(shape):
    return np.random.random(shape).view(Tensor)
