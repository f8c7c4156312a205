"""The settings of LAGO, and its two presets. docs/lago.md has what each departure from the paper gains."""

from dataclasses import dataclass
from math import inf


@dataclass(frozen=True)
class Settings:
    """The defaults are those of "lago"."""

    # The global side
    acquisition: str = "ei"
    beta: float = 2.0  # of "ucb"
    initial: int = 0  # points of a first design, for each dimension; 0: one point near the middle
    nu: float = 0.05  # the filter's distance, in length scales
    refit: int = 0  # evaluations between fits of the length scales; 0: whenever they have grown by a tenth
    smooth: bool = True  # a rational quadratic kernel with a length scale for each axis; else an isotropic Matérn 5/2
    additive: bool = True  # an additive process takes over where it is likelier
    inward: float = 2.0  # what a corner of the box loses in log EI or log PI
    warp: bool = True  # also on the local side
    gradient_share: float = 0.75  # a global point gets a gradient if it is among this share of the lowest

    # The local side
    local_gp: bool = True  # a second process, on the points around a descent, competes with its SR1 model
    shrink_to_step: bool = True  # a poor step shrinks the radius from its own length, and ever faster
    restarts: bool = True  # every global point may start a descent, not only a new best
    tolerance: float = 1e-11  # a descent ends when it promises under this share of the values' spread

    # The selector
    gamma: float = inf  # the global candidate wins if its EI exceeds gamma times the promised decrease
    reach: float = 2.0  # a descent is set aside if this many times its promised decrease would not beat the best

    # Stopping
    patience: float = 1.0  # multiplies the number of evaluations without progress that end a run
    threshold: float = 0.0  # also stop once EI and promised decrease stay under this share of the values' spread


PAPER = Settings(
    initial=5,
    nu=0.1,
    refit=10,
    smooth=False,
    additive=False,
    inward=0.0,
    warp=False,
    gradient_share=1.0,
    local_gp=False,
    shrink_to_step=False,
    restarts=False,
    tolerance=0.0,
    gamma=1.0,
    patience=5.0,
    threshold=1e-12,
)
