"""Finds a site's columns as people name them, and reads numbers as people type them."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable

from radioar.errors import InputError

_ALIASES = {
    "x": ("x", "col", "column"),
    "y": ("y", "row"),
    "lon": ("lon", "long", "lng", "longitude"),
    "lat": ("lat", "latitude"),
    "name": ("name", "sitename", "label", "", "id", "siteid", "cell name", "cell", "cell id"),
}
_FILLERS = {"site", "tx", "px", "pixel", "pixels", "deg", "degrees", "dd", "wgs", "wgs84", "84"}
# These are found by any word in the header: to miss one would give a wrong map without a word.
_PATTERNS = {
    "power": r"power|\b(pwr|ptx|eirp|dbm)\b",
    "height": r"height|\b(agl|hgt)\b|^(h|z|mast|tower)( m| ft)?$",
    "frequency": r"freq|^(band|fc|f|carrier)( [gmk]?hz)?$|^[gm]hz$",
    "azimuth": r"azim|\b(az|bearing|heading)\b",
}
_NOT_THE_SITE = r"\b(building|roof|ground(?<!above ground)|terrain|rx|receiver|ue|supply|source)\b"


def _dbm(milliwatts: float) -> float:
    return 10 * math.log10(milliwatts) if milliwatts > 0 else -math.inf


def _ghz(value: float) -> float:
    """With no unit: GHz, MHz, kHz and Hz lie too far apart to be confused."""
    while value >= 200:
        value /= 1000
    return value


def _scaled(**factors: float) -> dict[str, Callable[[float], float]]:
    return {"": float} | {unit: float(factor).__mul__ for unit, factor in factors.items()}


_UNITS: dict[str, dict[str, Callable[[float], float]]] = {
    "x": _scaled(px=1),
    "y": _scaled(px=1),
    "lon": _scaled(e=1, w=-1),
    "lat": _scaled(n=1, s=-1),
    "height": _scaled(m=1, cm=0.01, ft=0.3048, feet=0.3048),
    "frequency": _scaled(ghz=1, mhz=1e-3, khz=1e-6, hz=1e-9) | {"": _ghz},
    "power": _scaled(dbm=1)
    | {"dbw": (30.0).__add__, "mw": _dbm, "kw": lambda kw: _dbm(1e6 * kw)}
    | dict.fromkeys(("w", "watt", "watts"), lambda watts: _dbm(1e3 * watts)),
}
_NUMBER = re.compile(r"([-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d{1,2})?)\s*°?\s*([a-z]*)")


def _words(header: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", header)
    return re.findall(r"[^\W_]+", spaced.lower())


def find_fields(headers: Iterable[str]) -> dict[str, list[str]]:
    """For each field, the headers that could mean it, the likeliest first."""
    words = {header: _words(header) for header in headers}
    bare = {h: " ".join(w for w in each if w not in _FILLERS) for h, each in words.items() if each}
    found = {
        field: [header for alias in aliases for header in bare if bare[header] == alias]
        for field, aliases in _ALIASES.items()
    }
    for field, pattern in _PATTERNS.items():
        found[field] = [
            header
            for header, text in bare.items()
            if re.search(pattern, text) and not re.search(_NOT_THE_SITE, text)
        ]
    return {field: each for field, each in found.items() if each}


def number(field: str, header: str, cell: object, *, decimal_comma: bool = False) -> float:
    """A cell in the field's own unit. With `decimal_comma`, a point may separate thousands."""
    text = unicodedata.normalize("NFKC", str(cell)).strip().lstrip("'").lower()
    text = re.sub(r"(?<=\d) (?=\d{3}(?!\d))", "", text.replace("\N{MINUS SIGN}", "-"))
    units, match = _UNITS[field], _NUMBER.fullmatch(text)
    if not match or match[2] not in units:
        raise InputError(f"{header} is {cell!r:.40}, which is not a number in a known unit")
    digits, marks = match[1], "[.,]" if decimal_comma else ","
    unit = match[2] or next((word for word in _words(header) if word in units), "")
    can_be_large = field in ("x", "y") or unit in ("mw", "w", "watt", "watts", "mhz")
    if can_be_large and re.fullmatch(rf"[1-9]\d?{marks}\d\d\d", digits):
        raise InputError(f"{header} is {cell!r}: decimals or thousands? Write it as 1234 or 1.23")
    return units[unit](float(digits.replace(",", ".")))
