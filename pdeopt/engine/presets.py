"""The settings of LAGO, and its two presets. docs/lago.md has the reason for each departure from the paper."""

from dataclasses import dataclass
from math import inf


@dataclass(frozen=True)
class Settings:
    """What a user may change."""

    acquisition: str = "ei"
    beta: float = 2.0  # of "ucb"
    initial: int = 0  # points of a first design, for each dimension; 0: one point near the middle
    nu: float = 0.05  # the filter's distance, in length scales
    gamma: float = inf  # the global candidate wins if its EI exceeds gamma times the promised decrease
    patience: float = 1.0  # multiplies the search without progress that ends a run
    threshold: float = 0.0  # also stop once EI and promised decrease stay under this share of the values' spread


@dataclass(frozen=True)
class Preset(Settings):
    """The defaults are those of "lago". Each switch is a departure from the paper, which the benchmark turns off."""

    # The local side
    local_gp: bool = True  # a second process, on the points around a descent, competes with its SR1 model
    restarts: bool = True  # every global point may start a descent, not only a new best
    set_aside: bool = True  # a descent waits if it cannot beat the best
    kinks: bool = True  # cutting planes take over where the gradient jumps
    warp: bool = True  # also on the global side

    # The global side
    smooth: bool = True  # a rational quadratic kernel with a length scale for each axis; else an isotropic Matérn 5/2
    additive: bool = True  # an additive process takes over where it is likelier
    rejected_steps: bool = True  # they too may enter the process
    absolute_nugget: bool = False  # the authors' 1e-9, where that is less than 1e-8 of the prior variance
    inward: bool = True  # the corners of the box lose in log EI and log PI
    rare_fits: bool = True  # the length scales are fitted whenever the history has grown by a tenth; else by ten
    skip_gradients: bool = True  # a global point gets no gradient if its value is among the highest


PAPER = Preset(
    initial=5,
    nu=0.1,
    gamma=1.0,
    patience=5.0,
    threshold=1e-12,
    local_gp=False,
    restarts=False,
    set_aside=False,
    kinks=False,
    warp=False,
    rejected_steps=False,
    absolute_nugget=True,
    smooth=False,
    additive=False,
    inward=False,
    rare_fits=False,
    skip_gradients=False,
)
