"""Student's t distribution, which is all that the report would need scipy for."""

import math
from functools import lru_cache

_TINY = 1e-300


def two_sided_p(t: float, freedom: float) -> float:
    return _incomplete_beta(freedom / 2, 0.5, freedom / (freedom + t * t))


@lru_cache(maxsize=4096)
def critical(freedom: float, p: float = 0.05) -> float:
    """The t whose two-sided p is this, by Newton's method from below."""
    log_peak = math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)
    peak = math.exp(log_peak) / math.sqrt(freedom * math.pi)
    t, step = 0.0, math.inf
    while step > 1e-11 * t:
        density = peak * (1 + t * t / freedom) ** (-(freedom + 1) / 2)
        step = (two_sided_p(t, freedom) - p) / (2 * density)
        t += step
    return t


def _incomplete_beta(a: float, b: float, x: float) -> float:
    """The regularised one, from its continued fraction by Lentz's method."""
    if x <= 0 or x >= 1:
        return float(x >= 1)
    if x > (a + 1) / (a + b + 2):  # the fraction converges slowly on this side
        return 1 - _incomplete_beta(b, a, 1 - x)
    fraction, c, d = 1.0, 1.0, 0.0
    for index in range(1, 10_000):
        m = index // 2
        top = -(a + m) * (a + b + m) if index % 2 else m * (b - m)
        term = top * x / ((a + index - 1) * (a + index))
        d = 1 / (1 + term * d or _TINY)
        c = 1 + term / c or _TINY
        fraction *= c * d
        if abs(c * d - 1) < 1e-15:
            break
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta) / (a * fraction)
