"""Writes scores and intervals with as many digits as a reader needs."""


def number(value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"


def interval(ci: tuple[float, float] | None) -> str:
    """Words an interval, with enough digits that its ends differ."""
    if not ci:
        return "none"
    precise = ([f"{end:.{digits}g}" for end in ci] for digits in range(5, 18))
    ends = next(each for each in (list(map(number, ci)), *precise) if each[0] != each[1])
    return f"[{', '.join(ends)}]"
