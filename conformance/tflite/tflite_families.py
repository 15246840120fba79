"""Every family of random operators. Importing a module of cases registers its families."""

import tflite_cases_elementwise  # noqa: F401
import tflite_cases_indices  # noqa: F401
import tflite_cases_movement  # noqa: F401
import tflite_cases_windows  # noqa: F401
from tflite_random import FAMILIES

__all__ = ["FAMILIES"]
