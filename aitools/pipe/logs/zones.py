"""The zones that a log may name after a time, and which change their name with the season."""

_HOUR = 3600
_SEASONS = {  # the names in winter and in summer, and the winter's hours east of UTC
    ("HST", "HDT"): -10,
    ("AKST", "AKDT"): -9,
    ("PST", "PDT"): -8,
    ("MST", "MDT"): -7,
    ("CST", "CDT"): -6,
    ("EST", "EDT"): -5,
    ("AST", "ADT"): -4,
    ("NST", "NDT"): -3.5,
    ("GMT", "BST"): 0,
    ("GMT", "IST"): 0,
    ("WET", "WEST"): 0,
    ("CET", "CEST"): 1,
    ("MET", "MEST"): 1,
    ("MEZ", "MESZ"): 1,
    ("EET", "EEST"): 2,
    ("IST", "IDT"): 2,
    ("ACST", "ACDT"): 9.5,
    ("AEST", "AEDT"): 10,
    ("NZST", "NZDT"): 12,
}
_AMBIGUOUS = ("CST", "IST", "PST", "AST")  # also China, India, the Philippines and Arabia

NAMES = ("UTC", *dict.fromkeys(name for pair in _SEASONS for name in pair))


def offset(zone: str, other: str) -> int | None:
    """Seconds east of UTC. A name that several zones have is known only if `other` is its name in the other season."""
    signed = zone.removeprefix("UTC").removeprefix("GMT")
    if signed in ("", "Z"):
        return 0
    if signed[0] in "+-":
        digits = signed[1:].replace(":", "")
        hours, minutes = (digits[:-2], digits[-2:]) if len(digits) > 2 else (digits, "0")
        return (int(hours) * _HOUR + int(minutes) * 60) * (-1 if signed[0] == "-" else 1)
    for pair, winter in _SEASONS.items():
        if zone in pair and (zone not in _AMBIGUOUS or {zone, other} == set(pair)):
            return int((winter + pair.index(zone)) * _HOUR)
    return None
