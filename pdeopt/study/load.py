"""From a study file to a `Study`, with every fault worded for the user."""

import os
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from pdeopt.errors import InputError, suggest
from pdeopt.formula import ARITY, KNOWN_NUMBERS, SPACE
from pdeopt.study.key_types import Section, section_of
from pdeopt.study.schema import BaseStudy, OpenAirStudy, Study

MAX_BYTES = 1_000_000
MAX_DOTS = 4000  # the time to read a dotted key grows with the square of its parts
MAX_FITTED = 100  # constants. Each costs a solve for every Jacobian, and readings seldom determine over ten.
MAX_FAULTS = 8  # in one message


def read_document(path: Path) -> dict[str, Any]:
    """Return the file's tables and keys, unchecked."""
    if not os.path.isfile(path):
        raise InputError(f"{path}: there is no such file; give a study (.toml) or a model (.py)")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: a study may have {MAX_BYTES:,} bytes at most; put long data in tables")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start} is not UTF-8, as TOML requires; save the file as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}; check its permissions") from None
    if text.count(".") > MAX_DOTS:
        limit = f"{MAX_DOTS:,} decimals and dotted keys"
        raise InputError(f"{path}: a study may have {limit} at most; put long data in tables")
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"{path}: this is not valid TOML: {error}") from None
    except RecursionError:
        raise InputError(f"{path}: its brackets are nested too deeply; no key needs more than 4 levels") from None


def load_study(path: Path) -> Study | OpenAirStudy:
    document = read_document(path)
    kind = OpenAirStudy if "atmosphere" in document else Study
    _name_fitted_values(document)
    try:
        study = kind.model_validate(document, context=path.parent)
    except ValidationError as error:
        raise InputError("\n".join(f"{path}: {line}" for line in _describe(kind, error.errors()))) from None
    _check_names(study, path)
    return study


def _check_names(study: BaseStudy, path: Path) -> None:
    used, fitted = {name for _, formula in study.formulas() for name in formula.names}, study.fitted
    if len(fitted) > MAX_FITTED:
        raise InputError(f"{path}: {len(fitted):,} constants are fitted, and the limit is {MAX_FITTED}; fix the others")
    for name in study.constants:
        if name in (*SPACE, "t", *ARITY, *KNOWN_NUMBERS):
            raise InputError(f"{path}: constants.{name}: formulas already use that name; choose another")
        if name in fitted and name not in used:
            raise InputError(f"{path}: constants.{name} is to be fitted, but no formula uses it; use it, or remove it")
    for key, formula in study.formulas():
        if "t" in formula.names and not study.time:
            raise InputError(f"{path}: {key} = {formula} uses t, but the study is steady; add [time], or remove t")


def table_variables(study: BaseStudy, path: Path) -> dict[str, str]:
    """The names that formulas need from a table, each with a place where it is used."""
    known = {*SPACE, "t", *KNOWN_NUMBERS, *study.constants}
    return {
        name: f"{path}: {key} = {formula}"
        for key, formula in study.formulas()
        for name in sorted(formula.names - known)
    }


def _name_fitted_values(document: dict[str, Any]) -> None:
    """`diffusivity = { fit = ... }` is short for a formula that is the name of a fitted constant."""

    def visit(value: Any, name: str, depth: int) -> Any:
        is_constant = isinstance(value, dict) and ("fit" in value or "sigma" in value)
        if is_constant and depth and isinstance(document.get("constants", {}), dict):
            name = "".join(letter if letter.isascii() and letter.isalnum() else "_" for letter in name)
            while name in document.setdefault("constants", {}):
                name += "_"
            document["constants"][name] = value
            return name
        if depth < 3 and isinstance(value, dict):
            return {key: visit(item, f"{name}_{key}" if name else key, depth + 1) for key, item in value.items()}
        if depth < 3 and isinstance(value, list) and len(value) <= 3:
            return [visit(item, f"{name}_{axis}", depth + 1) for axis, item in zip(SPACE, value, strict=False)]
        return value

    for table, prefix in (("physics", ""), ("boundary", "boundary")):
        if table in document:
            document[table] = visit(document[table], prefix, 0)


def _describe(kind: type[BaseStudy], errors: list[ErrorDetails]) -> list[str]:
    """One line for each key. A misspelt key is not also reported as a missing one."""
    unknown = [error["loc"] for error in errors if error["type"] == "extra_forbidden"]
    hints = {place: suggest(str(place[-1]), _keys_beside(kind, place)) for place in unknown[:MAX_FAULTS]}
    lines: dict[str, str] = {}
    for error in errors:
        place, value = error["loc"], error["input"]
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
        text = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        text = text.replace("Tuple", "The list").replace("tuple", "list").replace("dictionary", "table")
        if error["type"] == "extra_forbidden":
            lines[key] = f"{key} is not a known key; {hints.get(place)}"
        elif error["type"] == "missing":
            if not any(other[:-1] == place[:-1] and hint.endswith(f"{place[-1]!r}?") for other, hint in hints.items()):
                lines[key] = f"{key} is missing; add it" if len(place) > 1 else f"the table [{key}] is missing; add it"
        elif isinstance(value, dict) and len(place) < 2:
            lines[key] = f"[{key}]: {text}" if key else text
        else:
            lines.setdefault(key, f"{key} = {_shown(value)}: {text[0].lower()}{text[1:]}")
        if len(lines) == MAX_FAULTS:
            break
    return list(lines.values())


def _keys_beside(section: type[Section], place: tuple[int | str, ...]) -> list[str]:
    """Return the keys of the table in which an unknown key stands."""
    for part in place[:-1]:
        section = section_of(section.model_fields[str(part)]) or section
    return [*section.model_fields, *["atmosphere"] * (section is Study)]


def _shown(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 100 else text[:97] + "..."
