"""Reading a config's text as data. MMEngine's own readers run it. This imports no torch."""

import ast
import math
from typing import Any

from mmillume.errors import UserError

_NAMES = {"inf": math.inf, "nan": math.nan}  # as MMEngine and `repr` write them


def parse_config(text: Any, origin: object) -> dict[str, Any]:
    """The settings in a config that MMEngine wrote out: ``NAME = VALUE`` lines of plain values.

    Nothing may be built from the result; ``engine.checkpoints.stored_config`` is for that.
    ``origin`` is the file that messages name.
    """
    try:
        return dict(map(_setting, ast.parse(text).body))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        raise UserError(
            f"The config in {origin} is not plain data ({error}), and is never run. "
            "Give the model's config file with --config."
        ) from None


def _setting(node: ast.stmt) -> tuple[str, Any]:
    match node:
        case ast.Assign(targets=[ast.Name(id=name)]):
            return name, _value(node.value)
    raise ValueError(f"line {node.lineno} is code")


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value=str() | int() | float() | None):
            return node.value
        case ast.Name(id=name) if name in _NAMES:
            return _NAMES[name]
        case ast.UnaryOp(op=ast.USub()):
            return -_value(node.operand)
        case ast.List():
            return list(map(_value, node.elts))
        case ast.Tuple():
            return tuple(map(_value, node.elts))
        case ast.Dict():
            return dict(zip(map(_value, node.keys), map(_value, node.values)))
        case ast.Call(func=ast.Name(id="dict"), args=[] | [ast.Dict()]):
            first = _value(node.args[0]) if node.args else {}
            return first | {keyword.arg: _value(keyword.value) for keyword in node.keywords}
    raise ValueError(f"line {getattr(node, 'lineno', '?')} is code")
