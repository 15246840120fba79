"""Element-wise functions on NumPy arrays. Each is compiled on its first call with a type.

Those whose names end in an underscore write their result into their first argument.
"""

from ._library import BY_NAME as _BY_NAME

globals().update(_BY_NAME)
__all__ = list(_BY_NAME)
