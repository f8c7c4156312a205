"""Formulas: mathematics and nothing else, evaluated on arrays or on symbolic expressions."""

import ast
import math
import operator
import warnings
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
from simpleeval import SimpleEval

from pdeopt.errors import InputError, suggest

MAX_LENGTH = 2000
MAX_DEPTH = 100
SPACE = ("x", "y", "z")
KNOWN_NUMBERS = {"pi": math.pi, "e": math.e}

# The number of arguments of each function, by name.
ARITY = {
    **dict.fromkeys(["sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"], 1),
    **dict.fromkeys(["exp", "log", "log10", "sqrt", "abs"], 1),
    **dict.fromkeys(["atan2", "hypot", "min", "max"], 2),
    "where": 3,
}
ON_ARRAYS: dict[str, Callable] = {name: getattr(np, name) for name in ARITY} | {"min": np.minimum, "max": np.maximum}

_OPERATORS: dict[type, Callable] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: lambda a: a,
}
_COMPARISONS: dict[type, Callable] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_SYNTAX = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Load, *_OPERATORS, *_COMPARISONS)
_GRAMMAR = "use numbers, names, + - * / ^, comparisons with < or >, and functions such as sin(x)"


class Formula:
    """A number or an expression. A comparison is 1 where it holds and 0 elsewhere."""

    def __init__(self, text: str | float) -> None:
        self.text = str(text).strip()
        if len(self.text) > MAX_LENGTH:
            raise InputError(f"the formula has {len(self.text)} characters; the limit is {MAX_LENGTH}")
        try:
            with warnings.catch_warnings(action="error"):
                self._tree = ast.parse(" ".join(self.text.replace("^", "**").split()), mode="eval").body
        except (SyntaxError, ValueError, MemoryError, RecursionError):
            raise InputError(f"this is not a formula; {_GRAMMAR}") from None
        self.names = frozenset(_names(self._tree, 0))

    def __repr__(self) -> str:
        return repr(self.text)

    @property
    def spatial(self) -> bool:
        return not self.names.isdisjoint(SPACE)

    def expression(self, names: Mapping[str, Any], functions: Mapping[str, Callable], number: Callable) -> Any:
        """Evaluate with any algebra, given its functions and how it makes a number."""
        numbers = {name: number(value) for name, value in KNOWN_NUMBERS.items()}
        walker = SimpleEval(_OPERATORS, dict(functions), {**numbers, **names})

        def walk(node: ast.expr) -> Any:
            return walker.eval(self.text, node)

        def compare(node: ast.Compare) -> Any:
            terms = [walk(term) for term in (node.left, *node.comparators)]
            tests = (_COMPARISONS[type(op)](a, b) for op, a, b in zip(node.ops, terms, terms[1:], strict=False))
            return reduce(operator.mul, (functions["where"](test, 1.0, 0.0) for test in tests))

        walker.nodes |= {ast.Constant: lambda node: number(node.value), ast.Compare: compare}
        return walk(self._tree)

    def at(self, values: Mapping[str, float], points: np.ndarray | None = None) -> np.ndarray:
        """The value, or one for each of the (n, d) points. NaN or infinite where the formula is undefined."""
        names: dict[str, Any] = {name: np.float64(value) for name, value in values.items()}
        if points is not None:
            names |= dict(zip(SPACE, points.T, strict=False))
        with np.errstate(all="ignore"):
            result = np.asarray(self.expression(names, ON_ARRAYS, np.float64), float)
        return result if points is None else np.broadcast_to(result, len(points))


def _names(node: ast.AST, depth: int) -> set[str]:
    """The names that a formula uses. Refuses all that is not mathematics."""
    if depth > MAX_DEPTH:
        raise InputError(f"the formula is nested more than {MAX_DEPTH} deep; split it up with brackets")
    children = list(ast.iter_child_nodes(node))
    match node:
        case ast.Name(id=name) if name in ARITY:
            raise InputError(f"{name} is a function; write {name}(...)")
        case ast.Name(id=name):
            return {name}
        case ast.Constant(value=int() | float() as value) if not isinstance(value, bool) and abs(value) < 1e308:
            return set()
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
            if name not in ARITY:
                raise InputError(f"{name!r} is not a known function; {suggest(name, ARITY)}")
            if len(arguments) != ARITY[name]:
                raise InputError(f"{name} takes {ARITY[name]} argument(s), not {len(arguments)}")
            children = list(arguments)
        case ast.Tuple():
            raise InputError("a comma belongs between a function's arguments; write decimals with a point")
        case _ if not isinstance(node, _SYNTAX):
            raise InputError(f"{ast.unparse(node) or type(node).__name__!r} is not mathematics; {_GRAMMAR}")
    return set().union(*(_names(child, depth + 1) for child in children))
