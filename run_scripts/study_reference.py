"""Print docs/study-keys.md, from the study's schema."""

from collections.abc import Iterator

from pydantic.fields import FieldInfo

from pdeopt import formula
from pdeopt.study import schema
from pdeopt.study.key_types import section_of

OPENING = """\
# Study keys

A study is a TOML file. Its model is `du/dt + div(v u - K grad u) + k u = sum of sources`, steady without `[time]`.
In the open air, `[atmosphere]` stands for the model.
Paths are relative to the study. [Writing a study](studies.md) has examples. This page is generated from the schema.
"""

CLOSING = f"""\
## Boundary conditions

With `n` pointing outwards. Each outer facet needs exactly one condition. Only `value` can hold inside the mesh.

| written as | condition |
|---|---|
| `{{ value = g }}` | `u = g` |
| `{{ flux = g }}` | `(K grad u - v u)·n = g`, so a positive `g` enters |
| `"wall"` | `flux = 0` |
| `{{ transfer = h, ambient = a }}` | `-K grad u·n = h (u - a)`; `a` is 0 by default |
| `"open"` | a wall where the wind enters; elsewhere `K grad u·n = 0`, so what the wind carries leaves |

## Formulas

A formula has numbers, `+ - * /`, `^` or `**` for a power, `< <= > >=` (1 where true, else 0), and these names:

| names | meaning |
|---|---|
| `x`, `y`, `z`, `t` | the field's coordinates, never a row's |
| {", ".join(f"`{name}`" for name in formula.KNOWN_NUMBERS)} | the usual numbers |
| those of `[constants]` and `[wind]` | their values |
| any other | that column of the readings. Rows that agree in all such columns share one operator |
| {", ".join(f"`{name}`" for name in formula.ARITY)} | functions; `where(c, a, b)` is `b` where `c` is 0 |

`select` may also have `==`, `!=`, `in`, `and`, `or`, `not` and [text](tables.md#readings-below-a-detection-limit).

In `[physics]` and `[boundary]`, `{{ fit = [low, high] }}` may stand for any number. A positive range is searched in
its logarithm.

[Limits](limits.md) has the largest study, formula and mesh that are read.
"""


def table(fields: dict[str, FieldInfo]) -> Iterator[str]:
    yield "| key | meaning |\n|---|---|"
    for key, field in fields.items():
        text = " ".join((field.description or "").split())
        if field.is_required():
            text += " **Required.**"
        elif isinstance(field.default, str | int | float) and "efault" not in text:
            text += f" Default: `{str(field.default).lower()}`."
        yield f"| `{key}` | {text} |"
    yield ""


def page() -> str:
    fields = schema.Study.model_fields | schema.OpenAirStudy.model_fields
    fields = {key: fields[key] for key in ("title", "units", "atmosphere", "mesh", "physics")} | fields
    lines = [OPENING, *table({key: field for key, field in fields.items() if not section_of(field)})]
    for key, field in fields.items():
        if section := section_of(field):
            lines += [f"## `[{key}]`\n", *([section.__doc__ + "\n"] if section.__doc__ else [])]
            lines += table(section.model_fields)
    return "\n".join([*lines, CLOSING])


if __name__ == "__main__":
    print(page(), end="")
