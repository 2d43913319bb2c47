"""Units of energy and power."""

import re
from dataclasses import dataclass

from metercast.errors import InputError


@dataclass(frozen=True)
class Unit:
    name: str
    factor: float  # to kWh, or for power to kW
    power: bool


UNITS = {
    f"{prefix}{base}".lower(): Unit(f"{prefix}{base}", factor, power=base == "W")
    for prefix, factor in {"": 1e-3, "k": 1.0, "M": 1e3, "G": 1e6}.items()
    for base in ("Wh", "W")
}

_SPELLED = {
    r"kilo-?watts?": "kW",
    r"(?<=W)/h\b": "h",
    r"mega-?watts?": "MW",
    r"\bwatts?": "W",
    r"(?<=W)[- ]?(hours?|stunden?|heures?)": "h",
}
# kWh may end a word, as in ImportkWh. Wh and W must stand alone, and a price per kWh is no energy.
_SYMBOL = re.compile(r"(?<!/)(?:kwh|(?-i:MWh)|(?<![^\W_])(?:[mg]?wh|[kmg]?w)(?!\d))(?-i:(?![a-z]))", re.IGNORECASE)


def parse_unit(name: str) -> Unit:
    if unit := UNITS.get(name.strip().lower()):
        return unit
    raise InputError(f"unknown unit {name!r}; use one of {', '.join(unit.name for unit in UNITS.values())}")


def split_unit(text: str) -> tuple[Unit | None, str]:
    """The unit that a name states, and the name without it.

    >>> unit, name = split_unit("Usage in kilowatt-hours")
    >>> unit.name, name.strip()
    ('kWh', 'Usage in')
    """
    for spelled, symbol in _SPELLED.items():
        text = re.sub(spelled, symbol, text, flags=re.IGNORECASE)
    # A lone W is a watt only in brackets or at the end: "W Wing" is a place.
    stated = [
        found
        for found in _SYMBOL.finditer(text)
        if len(found[0]) > 1 or not text[found.end() :][:2].strip(" )]")[:1].isalnum()
    ]
    if not stated:
        return None, text
    last = stated[-1]
    unit = UNITS[last[0].lower()]
    return Unit(last[0], 1e-6, unit.power) if last[0].startswith(
        "mW"
    ) else unit, f"{text[: last.start()]} {text[last.end() :]}"
