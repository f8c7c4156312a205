"""The kinds of value that a study's keys take."""

import math
import os
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, ValidationInfo
from pydantic.fields import FieldInfo

from pdeopt.formula import Formula, Selection

SMALLEST, LARGEST = 1e-100, 1e100  # Between these sizes, squares and reciprocals of numbers stay finite.


class Section(BaseModel):
    """A table of a study file."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, use_attribute_docstrings=True)

    def first_given(self, *keys: str) -> str | None:
        """Return the first of these keys that the user wrote."""
        return next((key for key in keys if key in self.model_fields_set), None)


def section_of(field: FieldInfo) -> type[Section] | None:
    """Return the table that a key holds, or None if it holds a value."""
    kinds = (field.annotation, *get_args(field.annotation))
    return next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Section)), None)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def is_finite(value: Any) -> bool:
    """Return whether it is a number that is not infinite or NaN. One that is too large or too small is refused."""
    return is_number(value) and abs(value) < math.inf and _in_range(value) == value


def _in_range(number: float) -> float:
    if number and not SMALLEST <= abs(number) <= LARGEST:
        raise ValueError(f"a number other than 0 must have a size from {SMALLEST:g} to {LARGEST:g}")
    return number


def as_formula(value: Any) -> Formula:
    if isinstance(value, str) or is_finite(value):
        return Formula(value)
    raise ValueError("give a finite number, or a formula in quotes")


def _as_selection(value: Any) -> Selection:
    if isinstance(value, str) or is_finite(value):
        return Selection(value)
    raise ValueError("give a formula in quotes")


def _existing(value: Any, info: ValidationInfo) -> Path:
    """Paths are relative to the study, whose folder is the context of the validation."""
    if not isinstance(value, str):
        raise ValueError("give a file's name in quotes")
    path = Path(info.context or "") / value
    if not os.path.isfile(path):  # Path.is_file raises for a name that is too long
        raise ValueError(f"there is no file {path}; paths are relative to the study")
    return path


def _rising(pair: tuple[float, float]) -> tuple[float, float]:
    if not pair[0] <= pair[1]:
        raise ValueError(f"the lower bound is above the upper one; write [{pair[1]:g}, {pair[0]:g}]")
    return pair


def _corners(box: tuple[list[float], list[float]]) -> tuple[list[float], list[float]]:
    if len(box[0]) != len(box[1]) or len(box[0]) not in (2, 3):
        raise ValueError("give two corners, both with 2 or both with 3 coordinates")
    for axis, low, high in zip("xyz", *box, strict=False):
        if low > high:
            raise ValueError(f"{axis} runs from {low:.10g} down to {high:.10g}; give the lower corner first")
    return box


def fold(value: Any) -> Any:
    """Keywords are read in any letter case."""
    return value.strip().lower() if isinstance(value, str) else value


Number = Annotated[float, Field(strict=True, allow_inf_nan=False), AfterValidator(_in_range)]
Positive = Annotated[Number, Field(gt=0)]
Count = Annotated[int, Field(strict=True, ge=1)]
Range = Annotated[
    tuple[Annotated[float, Field(strict=True)], Annotated[float, Field(strict=True)]], AfterValidator(_rising)
]
FiniteRange = Annotated[tuple[Number, Number], AfterValidator(_rising)]
Box = Annotated[tuple[list[Number], list[Number]], AfterValidator(_corners)]
File = Annotated[Path, PlainValidator(_existing)]
Expression = Annotated[Formula, PlainValidator(as_formula)]
Select = Annotated[Selection, PlainValidator(_as_selection)]
AnyCase = BeforeValidator(fold)
