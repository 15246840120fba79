"""Element-wise functions on NumPy arrays. Each is compiled on its first call with a type, and cached.

Spellings that end in an underscore are aliases and do not work in place: `out=` does that.
"""

from ._library import FUNCTIONS as _FUNCTIONS

_BY_NAME = {name: function for own, function in _FUNCTIONS.items() for name in (own, *function.aliases)}
globals().update(_BY_NAME)
__all__ = list(_BY_NAME)
