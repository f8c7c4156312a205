"""Which of some computations must wait for which."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from graphlib import TopologicalSorter


class Order[T: Hashable]:
    """`needs` gives, for each output, the other outputs and the data that it is computed from."""

    def __init__(self, needs: Mapping[T, set[T]]) -> None:
        self.outputs = set(needs)
        self._upstream: dict[T, set[T]] = {}
        for output in needs:
            found: set[T] = set()
            waiting = [output]
            while waiting:
                new = needs.get(waiting.pop(), set()) - found
                found |= new
                waiting += new
            self._upstream[output] = found

    def upstream(self, items: Iterable[T]) -> set[T]:
        """Return all that they need, directly or through others."""
        return set().union(*(self._upstream.get(item, ()) for item in items))

    def stages(self, chosen: Collection[T]) -> list[list[list[T]]]:
        """Return the chosen outputs, stage by stage, in groups that need each other. A group needs only earlier stages.

        Wherever there is a choice, the order is that of `needs`, and so is the same on every rank.
        """
        outputs = [output for output in self._upstream if output in chosen]
        number = {output: i for i, output in enumerate(outputs)}
        needed = [{number[other] for other in self._upstream[output] if other in number} for output in outputs]
        groups = [tuple(sorted({i} | {j for j in needed[i] if i in needed[j]})) for i in range(len(outputs))]
        sorter = TopologicalSorter({group: {groups[j] for j in needed[group[0]]} - {group} for group in groups})
        sorter.prepare()
        stages = []
        while ready := sorted(sorter.get_ready()):
            stages.append([[outputs[i] for i in group] for group in ready])
            sorter.done(*ready)
        return stages
