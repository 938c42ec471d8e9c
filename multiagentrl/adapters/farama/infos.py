"""What an environment's `info` says about a game."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import islice
from statistics import fmean
from typing import Any

import numpy as np

from multiagentrl.common import limits
from multiagentrl.common.terms import Outcome


def outcome_in(info: Mapping[str, Any] | None) -> Outcome:
    return Outcome.WON if info and info.get("is_success") else Outcome.ENDED


def is_figure_name(name: Any) -> bool:
    return isinstance(name, str) and name.isprintable() and 0 < len(name.encode()) <= limits.NAME_BYTES


def figures_in(info: Any) -> dict[str, float]:
    """Its plain numbers. An info may hold anything, so what cannot be a figure is left out."""
    if not info or not isinstance(info, Mapping):
        return {}
    found = (
        (name, float(value)) for name, value in info.items() if _is_number(value) and is_figure_name(name)
    )
    return dict(islice(found, limits.FIGURES))


def mean_figures(infos: Iterable[Any]) -> dict[str, float]:
    """From an info for each agent: each figure's mean over the agents that report it."""
    values = defaultdict(list)
    for info in infos:
        for name, value in figures_in(info).items():
            values[name].append(value)
    return {
        name: own[0] if len(set(own)) == 1 else fmean(own) if np.isfinite(own).all() else np.nan
        for name, own in islice(values.items(), limits.FIGURES)
    }


def _is_number(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.ndim == 0 and value.dtype.kind in "iuf"
    return isinstance(value, float) or (type(value) is int and value.bit_length() < 1000)
