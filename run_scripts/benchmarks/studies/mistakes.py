"""What a study says when its readings hold a plain plume, and its wind, region or diffusivity is badly wrong.

Usage: mistakes.py [STUDIES]. An all-clear is a result without sources whose verdict is "explained".
The tests use this too.
"""

import sys
from collections import Counter
from typing import Any

import numpy as np
from honesty import solve
from series import Series, columns_of, random_sources

FIRST_SEED = 700  # The tests use lower ones.
# Each mistake, and a word of the cause that names it.
MISTAKES = {"reversed wind": "reversed", "swapped wind": "swapped", "region": "outside", "diffusivity": "diffusivity"}


def mistaken(seed: int, mistake: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a study's tables and readings. The noise is 1 to 10% of the largest reading, and half have its sigma."""
    rng = np.random.default_rng(seed)
    angle = rng.choice([0, 0.5, 1, 1.5]) * np.pi + rng.uniform(-0.4, 0.4)
    truth = Series(0.05, 0.06, (np.cos(angle), np.sin(angle)))
    source, points = random_sources(rng, 1), rng.uniform(0.05, 0.95, (rng.choice([25, 60]), 2))
    values = truth.field(points, source)
    sigma = np.full(len(points), values.max() * rng.choice([0.01, 0.03, 0.1]))
    tables = truth.study(32, "auto")
    if "wind" in mistake:
        tables["physics"]["velocity"] = np.negative(truth.velocity) if "reversed" in mistake else truth.velocity[::-1]
    elif mistake == "region":
        left = source[0, 0] > 0.5
        tables["sources"]["region"] = [[0.02, 0.1], [0.2, 0.9]] if left else [[0.8, 0.1], [0.98, 0.9]]
    else:
        tables["physics"]["diffusivity"] *= rng.choice([0.2, 5])
    columns = columns_of(points, value=values + sigma * rng.standard_normal(len(points)))
    return tables, columns | ({"sigma": sigma} if rng.random() < 0.5 else {})


def main(studies: int = 200) -> None:
    print(
        "| mistake | all-clears | explained | undetermined | unexplained | with its cause named |\n" + "|---" * 6 + "|"
    )
    for number, (mistake, word) in enumerate(MISTAKES.items()):
        results = [solve(*mistaken(FIRST_SEED + i, mistake)) for i in range(number, studies, len(MISTAKES))]
        verdicts = Counter(result["verdict"] for result in results)
        clear = sum(result["verdict"] == "explained" and not result["sources"] for result in results)
        named = sum(any(word in cause for cause in result["causes"]) for result in results)
        counts = clear, verdicts["explained"], verdicts["undetermined"], verdicts["unexplained"], named
        print(f"| {mistake} | {' | '.join(map(str, counts))} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
