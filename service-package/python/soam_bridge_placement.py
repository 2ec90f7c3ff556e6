"""Decides whether a Python service's host may run a task, by the Placement of src/protocol/envelope.ts."""

import os
import re
import time
from typing import Any, Dict, List, Optional

# src/host/turn-aways.ts has the same three.
_FIRST_PAUSE_SECONDS = 0.01
_LONGEST_PAUSE_SECONDS = 0.5
_QUIET_SECONDS = 1


def _is_short_for(short: str, full: str) -> bool:
    return "." not in short and full.startswith(short + ".") and not re.fullmatch(r"[\d.]+", full)


def _is_same_host(*names: str) -> bool:
    """As in src/protocol/host-names.ts."""
    first, second = (name.lower().rstrip(".") for name in names)
    return first == second or _is_short_for(first, second) or _is_short_for(second, first)


def _cores() -> int:
    text = os.environ.get("SOAM_BRIDGE_CORES", "").strip()
    return int(text) if re.fullmatch(r"[1-9]\d*", text) else len(os.sched_getaffinity(0))


class Placement:
    """Turns away the tasks that are not for this host, and pauses if they come one after another."""

    def __init__(self, host: str) -> None:
        self._host = host
        # Now, since a task may change the environment or its affinity.
        self._offers = {"cores": _cores(), "gpus": 0}
        self._next_pause = 0.0
        self._last_reply_at = 0.0

    def is_among(self, hosts: Optional[List[str]]) -> bool:
        return any(_is_same_host(each, self._host) for each in hosts or ())

    def offers_for(self, request: Dict[str, Any]) -> Dict[str, Any]:
        return {"offers": self._offers} if request.get("needs") else {}

    def turn_away(self, request: Dict[str, Any]) -> Optional[Dict[str, Any]]:
        """Returns the answer for a task that must go to another host. Raises if none would do."""
        needs = request.get("needs") or {}
        if needs.get("gpus"):
            raise ValueError(
                "A task that needs a GPU takes the Node runner, and this application has a Python service. "
                "Deploy one with: soam-bridge deploy APP --runner node"
            )
        if self.is_among(request.get("avoid")):
            why = "avoided"
        elif needs.get("cores", 1) > self._offers["cores"] and not request.get("hasSlots"):
            why = "unfit"
        else:
            return None
        self._pause()
        return {"status": "turned-away", "why": why, **self.offers_for(request)}

    def reset_pauses(self) -> None:
        self._next_pause = 0

    def _pause(self) -> None:
        pause = self._next_pause if time.monotonic() - self._last_reply_at < _QUIET_SECONDS else 0
        self._next_pause = min(2 * pause or _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
        time.sleep(pause)
        self._last_reply_at = time.monotonic()
