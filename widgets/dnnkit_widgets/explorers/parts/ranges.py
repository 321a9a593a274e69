"""The ranges of whole numbers that an explorer's sliders cover."""

from typing import Any


def within(ranges: dict[str, tuple[int, int]], **values: Any) -> dict[str, int]:
    """Return the values as plain integers. Raises ValueError if one is outside its range."""
    for name, value in values.items():
        least, most = ranges[name]
        if isinstance(value, bool) or not hasattr(value, "__index__") or not least <= value <= most:
            raise ValueError(f"{name} must be a whole number from {least} to {most}, not {value!r}")
    return {name: int(value) for name, value in values.items()}


def sliders(ranges: dict[str, tuple[int, int]], values: dict[str, int]) -> dict[str, Any]:
    """The description of the sliders that sliders.js shows."""
    return {n: {"value": values[n], "min": low, "max": high} for n, (low, high) in ranges.items()}
