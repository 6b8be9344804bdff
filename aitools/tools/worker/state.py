"""What a function did to the chat's state."""

from __future__ import annotations

import json
from typing import Any


def state_changes(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    """The keys that a function set and removed, so that all others stay just as they were stored."""
    try:
        changed = {
            key: value
            for key, value in after.items()
            if key not in before or json.dumps(value) != json.dumps(before[key])
        }
        return {"set": json.loads(json.dumps(changed, allow_nan=False)), "unset": [k for k in before if k not in after]}
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"the state must stay JSON, so it was not saved: {error}") from None


def apply_changes(changes: dict[str, Any], state: dict[str, Any]) -> None:
    state.update(changes["set"])
    for key in changes["unset"]:
        del state[key]
