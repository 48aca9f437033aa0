"""Could a difference between two sets of noisy scores be luck? Welch's t-test answers that."""

from collections.abc import Sequence
from math import atan, cos, pi, sqrt
from statistics import variance

SLICES = 400  # of the numerical integral


def chance_of_luck(
    gain: float, runs: int, scores: Sequence[float], rival_scores: Sequence[float]
) -> float:
    """How often two equal versions would differ by `gain` or more, in the means of `runs` each.

    Each version's noise comes from its own scores, since a faster program also varies less.
    """
    noise, rival_noise = variance(scores), variance(rival_scores)
    if noise + rival_noise == 0:
        return 0.0 if gain > 0 else 1.0
    share = noise / (noise + rival_noise)
    freedom = 1 / (share**2 / (len(scores) - 1) + (1 - share) ** 2 / (len(rival_scores) - 1))
    return student_tail(gain / sqrt((noise + rival_noise) / runs), freedom)


def student_tail(t: float, freedom: float) -> float:
    """The chance that Student's t is above `t`.

    With t = √freedom · tan(angle), its density is proportional to cos(angle) ** (freedom - 1).
    """

    def area_from(angle: float) -> float:
        width = (pi / 2 - angle) / SLICES
        return width * sum(cos(angle + (i + 0.5) * width) ** (freedom - 1) for i in range(SLICES))

    return area_from(atan(t / sqrt(freedom))) / area_from(-pi / 2)
