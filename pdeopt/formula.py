"""Formulas: mathematics and nothing else, evaluated on arrays or on symbolic expressions."""

import ast
import math
import operator
import re
import warnings
from collections.abc import Callable, Mapping
from functools import reduce
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from simpleeval import SimpleEval

from pdeopt.errors import InputError, suggest

MAX_LENGTH = 2000
MAX_DEPTH = 100  # Python's own recursion ends at about ten times this.
MAX_NODES = 20_000  # of a selection that is written out. A list of values as long as MAX_LENGTH takes half as many.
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
_ORDERINGS: dict[type, Callable] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_SYNTAX = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Load, *_OPERATORS, *_ORDERINGS)
# A blank is NaN, which is neither equal nor unequal to a number.
_COMPARISONS: dict[type, Callable] = _ORDERINGS | {ast.Eq: operator.eq, ast.NotEq: lambda a, b: (a < b) | (a > b)}
_MIRRORED: dict[type, type] = {ast.Lt: ast.Gt, ast.Gt: ast.Lt, ast.LtE: ast.GtE, ast.GtE: ast.LtE}
_GRAMMAR = "use numbers, names, + - * / ^, comparisons with < or >, and functions such as sin(x)"


class Formula:
    """A number or an expression. A comparison is 1 where it holds and 0 elsewhere."""

    def __init__(self, text: str | float) -> None:
        self.text = str(text).strip()
        if len(self.text) > MAX_LENGTH:
            raise InputError(f"the formula has {len(self.text)} characters; the limit is {MAX_LENGTH}")
        try:
            with warnings.catch_warnings(action="error"):
                self._tree = ast.parse(_as_python(self.text), mode="eval").body
        except (SyntaxError, ValueError, MemoryError, RecursionError):
            raise InputError(f"this is not a formula; {_GRAMMAR}") from None
        self.names = frozenset(self._check())

    def _check(self) -> set[str]:
        """Refuse what this kind of formula may not hold, and return its names."""
        return _names(self._tree, 0, _SYNTAX)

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


class TextTest(NamedTuple):
    """A column compared with text, as in `flag == "ok"` or `t < "2024-05-31 14:30"`."""

    name: str
    compare: Callable  # such as operator.lt, with the column on its left
    text: str


class Selection(Formula):
    """A formula that chooses rows. It may also have ==, !=, in, and, or, not, and text to compare columns with.

    Each comparison with text is replaced by a name, under which `tests` has it. Whoever evaluates the formula gives
    that name the value 1 or 0. `names` are those of the columns that are needed as numbers.
    """

    def _check(self) -> set[str]:
        self.tests: dict[str, TextTest] = {}
        self._tree = self._arithmetic(self._tree, 0)
        # `a in (1, 2)` repeats a, so that each such comparison inside another doubles the work.
        if next(islice(ast.walk(self._tree), MAX_NODES, None), None):
            raise InputError("the formula has too many comparisons inside each other; join them with `and` and `or`")
        return _names(self._tree, 0, (*_SYNTAX, *_COMPARISONS)) - self.tests.keys()

    def _arithmetic(self, node: Any, depth: int) -> Any:
        """Write the logic with comparisons and functions."""
        _refuse_depth(depth)
        for field, child in ast.iter_fields(node):
            if isinstance(child, list):
                setattr(node, field, [self._arithmetic(each, depth + 1) for each in child])
            elif isinstance(child, ast.expr):
                setattr(node, field, self._arithmetic(child, depth + 1))
        match node:
            case ast.BoolOp(op=op, values=terms):
                truths = [ast.Compare(term, [ast.NotEq()], [ast.Constant(0)]) for term in terms]
                return _folded("min" if isinstance(op, ast.And) else "max", truths)
            case ast.UnaryOp(op=ast.Not(), operand=term):
                return ast.Compare(term, [ast.Eq()], [ast.Constant(0)])
            case ast.Compare(left=left, ops=ops, comparators=rights):
                return _folded("min", list(map(self._comparison, [left, *rights], ops, rights)))
        return node

    def _comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> ast.expr:
        match left, op, right:
            case _, ast.In() | ast.NotIn(), ast.List(elts=[_, *_] as items) | ast.Tuple(elts=[_, *_] as items):
                function, test = ("max", ast.Eq()) if isinstance(op, ast.In) else ("min", ast.NotEq())
                return _folded(function, [self._comparison(left, test, item) for item in items])
            case ast.Constant(value=str()), _, ast.Name() if type(op) in _COMPARISONS:
                return self._comparison(right, _MIRRORED.get(type(op), type(op))(), left)
            case ast.Name(id=name), _, ast.Constant(value=str() as text) if type(op) in _COMPARISONS:
                label = f"test {len(self.tests)}"  # no column's name in a formula has a space
                self.tests[label] = TextTest(name, _COMPARISONS[type(op)], text)
                return ast.Name(label, ast.Load())
        return ast.Compare(left, [op], [right])


def _folded(function: str, terms: list[Any]) -> ast.expr:
    """Apply a function of two arguments to all of the terms, by halves, so that a long list does not nest deeply."""
    if len(terms) == 1:
        return terms[0]
    halves = terms[: len(terms) // 2], terms[len(terms) // 2 :]
    return ast.Call(ast.Name(function, ast.Load()), [_folded(function, half) for half in halves], [])


def _as_python(text: str) -> str:
    """Outside quotes, ^ is a power and the end of a line is a space."""
    return re.sub(r"""("[^"]*"|'[^']*')|(\^)|\s+""", lambda match: match[1] or ("**" if match[2] else " "), text)


def _refuse_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InputError(f"the formula is nested more than {MAX_DEPTH} deep; put the parts of a long sum in brackets")


def _names(node: ast.AST, depth: int, syntax: tuple[type, ...]) -> set[str]:
    """The names that a formula uses. Refuses all that is not mathematics."""
    _refuse_depth(depth)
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
        case _ if not isinstance(node, syntax):
            raise InputError(f"{ast.unparse(node) or type(node).__name__!r} is not mathematics; {_GRAMMAR}")
    return set().union(*(_names(child, depth + 1, syntax) for child in children))
