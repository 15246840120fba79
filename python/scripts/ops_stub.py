"""Prints the type stub of `tosac.ops`, from the installed package's table.

python python/scripts/ops_stub.py > python/tosac/ops.pyi
"""

from tosac._library import FUNCTIONS, Function

HEADER = """\
# Written by python/scripts/ops_stub.py.
# fmt: off
# ruff: noqa: E501

from typing import Any, TypeAlias

from numpy.typing import ArrayLike, DTypeLike, NDArray

from ._traced import Traced

_Operand: TypeAlias = ArrayLike | Traced
_Out: TypeAlias = NDArray[Any] | None
"""
ANNOTATIONS = {"operand": "_Operand", "condition": "_Operand", "setting": "float", "type": "DTypeLike"}


def declaration(function: Function) -> str:
    parameters = []
    for name, kind in function.kinds.items():
        parameter = function.__signature__.parameters[name]
        if parameter.default is parameter.empty:
            parameters.append(f"{name}: {ANNOTATIONS[kind]}")
        else:
            parameters.append(f"{name}: {ANNOTATIONS[kind]}{' | None' * (kind == 'operand')} = ...")
    own = ", ".join([*parameters, "*", "out: _Out = None", "target: str | None = None"])
    in_place = ", ".join([*parameters, "*", "target: str | None = None"])
    lines = [f"def {function.__name__}({own}) -> Any: ..."]
    for alias in function.aliases:
        lines.append(
            f"def {alias}({in_place}) -> Any: ..."
            if alias.endswith("_")
            else f"{alias} = {function.__name__}"
        )
    return "\n".join(lines)


if __name__ == "__main__":
    print(HEADER, *map(declaration, FUNCTIONS.values()), sep="\n")
