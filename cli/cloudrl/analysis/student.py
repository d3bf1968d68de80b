"""Student's t distribution. scipy is imported late, since only reports need it."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def two_sided_p(t: ArrayLike, freedom: ArrayLike) -> NDArray[np.float64]:
    from scipy.special import stdtr  # type: ignore[import-untyped]

    return np.asarray(2 * stdtr(freedom, -np.abs(t)))


def critical(freedom: ArrayLike) -> NDArray[np.float64]:
    """The t whose two-sided p is 0.05."""
    from scipy.special import stdtrit

    return np.asarray(stdtrit(freedom, 0.975))
