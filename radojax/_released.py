"""Where the pickles and programs of earlier releases look for what has since moved or changed.

Each old module is stood in for by one that imports nothing until it is asked for a name.
"""

import functools
import importlib
import sys
import types
from typing import Any, NamedTuple

import numpy as np

from radojax import holders, privacy, regularizers
from radojax._problems import Scaling
from radojax.boosting import Rounds
from radojax.holders import Holder, Ledger, Masks, Rows

_MOVED = {
    "boosting._with_intercept": "boosting",
    "estimators._boosting": "boosting",
    "estimators._classifiers": "estimators",
    "estimators._summary": "_inference._summary",
    "holders._connection": "holders",
    "holders._encoding": "holders",
    "holders._fit": "holders",
    "holders._learner": "holders",
    "holders._policy": "holders.site._policy",
    "holders._rows": "holders",
    "holders._schema": "holders",
    "holders._scores": "holders.learner._scores",
    "site._wire": "site",
}


class _Holder:
    """It turns into a `Holder` as it loads."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_rows" not in state:  # Version 0.2 kept the parts of the rows apart.
            labels, parts = (state["_signs"] > 0).astype(int), ("_weights", "_names", "_classes")
            rows, ledger = Rows(state["_X"], labels, *(state[name] for name in parts)), Ledger()
            ledger.releases = state["spent"]
            state = {name: state[name] for name in ("min_examples", "name")}
            state |= {"_rows": rows, "_ledger": ledger, "_policy": None, "backend": "auto"}
        if state["_policy"] is not None and state["min_examples"] == 10:  # That meant "unset".
            state["min_examples"] = min(10, state["_policy"].min_examples)
        group = state.pop("_group", None)
        vars(self).update(state, _masks=group and Masks(group), _responders={}, _honest_sites=1)
        self.__class__ = Holder  # type: ignore[assignment]


class _Ledger:
    """It turns into a `Ledger` as it loads. Its file, if that is still there, says the most."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        path = state["_path"]
        has_file = path is not None and path.exists()
        vars(self).update(vars(Ledger(state["cap"], path if has_file else None)))
        if not has_file:
            del state["_requests"]
            vars(self).update(state)
        self.__class__ = Ledger  # type: ignore[assignment]


class _Scaling(NamedTuple):
    center: Any
    factors: Any
    intercept: bool


class _StandardErrors(NamedTuple):
    coef: Any = None
    intercept: Any = None
    why_not: str = ""


def booster_state(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a `RadoBoostClassifier` that any release pickled."""
    state = dict(state)
    if "_steps" in state:  # Version 0.1 boosted the intercept as one more feature.
        steps, width = state.pop("_steps"), state.pop("_width")
        mean, scale = state.pop("_mean"), state.pop("_scale")
        moves, starts = np.stack([steps, 0 * steps], -1), np.zeros((len(steps), width), steps.dtype)
        scaling = Scaling.of(mean, 1 / scale, width > len(mean))
        state["_rounds_"] = Rounds(state.pop("_features"), moves, starts, scaling)
    elif "_rounds_" in state and isinstance(old := state["_rounds_"].scaling, _Scaling):
        state["_rounds_"] = state["_rounds_"]._replace(scaling=Scaling.of(*old))
    return state


def _look_up(home: str, name: str) -> Any:
    if not name[:1].isupper():  # Only classes are pickled, and tools probe modules for others.
        raise AttributeError(name)
    return getattr(importlib.import_module(f"radojax.{home}"), name)


def _stand_in(module: str, **names: Any) -> None:
    sys.modules[f"radojax.{module}"] = own = types.ModuleType(f"radojax.{module}")
    vars(own).update(names)


for _old, _new in _MOVED.items():
    _stand_in(_old, __getattr__=functools.partial(_look_up, _new))
_stand_in("_data._scaling", Scaling=_Scaling)
_stand_in("estimators._errors", StandardErrors=_StandardErrors)
_stand_in("holders._holder", Holder=_Holder)
_stand_in("privacy._ledger", Ledger=_Ledger, BudgetError=holders.BudgetError)
for _name in ("FreeIntercept", "Unpenalized"):
    setattr(sys.modules["radojax.regularizers._base"], _name, getattr(regularizers, _name))
for _name in ("SENSITIVITY", "exact_sums", "BudgetError", "PrivateRows"):
    setattr(privacy, _name, getattr(holders, _name))
