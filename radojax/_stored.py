"""Opening what earlier releases pickled.

A pickle names a class by the module that defined it. Those modules that have since moved are stood
in for here, on demand, so this file imports nothing of the package until a pickle asks.
"""

import functools
import importlib
import importlib.abc
import importlib.machinery
import sys
import types
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from radojax._backend import Attributes

# Each former module, and the one in which its classes are found now.
_MOVED = {
    "boosting._with_intercept": "boosting",
    "estimators._boosting": "boosting",
    "estimators._classifiers": "estimators",
    "estimators._summary": "_inference._summary",
    "holders._connection": "holders",
    "holders._encoding": "_tables",
    "holders._fit": "holders",
    "holders._learner": "holders",
    "holders._policy": "holders.site._policy",
    "holders._rounds": "solvers",
    "holders._rows": "holders",
    "holders._schema": "_tables",
    "holders._scores": "holders.learner._scores",
    "holders.protocol._encoding": "_tables",
    "holders.protocol._schema": "_tables",
    "holders.protocol._terms": "_tables",
    "privacy._ledger": "holders",
    "regularizers._base": "regularizers",
    "site._wire": "site",
}


class _Holder:
    """A holder of 0.2 or 0.3, which turns into a `Holder` as it loads."""

    def __setstate__(self, state: "Attributes") -> None:
        from radojax.holders import Holder, Ledger, Masks, Rows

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
    """A ledger of 0.3, which turns into today's as it loads. Its file, if it exists, is newer."""

    def __setstate__(self, state: "Attributes") -> None:
        from radojax.holders import Ledger

        path = state["_path"]
        has_file = path is not None and path.exists()
        vars(self).update(vars(Ledger(state["cap"], path if has_file else None)))
        if not has_file:
            del state["_requests"]
            vars(self).update(state)
        self.__class__ = Ledger  # type: ignore[assignment]


class _Scaling(NamedTuple):
    center: np.ndarray
    factors: np.ndarray
    intercept: bool


class _StandardErrors(NamedTuple):
    coef: np.ndarray | None = None
    intercept: np.ndarray | None = None
    why_not: str = ""


# The classes whose state has changed, by their former modules.
_CHANGED: dict[str, dict[str, type]] = {
    "_data._scaling": {"Scaling": _Scaling},
    "estimators._errors": {"StandardErrors": _StandardErrors},
    "holders._holder": {"Holder": _Holder},
    "privacy._ledger": {"Ledger": _Ledger},
    "_released": {"_Scaling": _Scaling, "_StandardErrors": _StandardErrors},
}


def booster_state(state: "Attributes") -> "Attributes":
    """The attributes of a `RadoBoostClassifier` that any release pickled."""
    from radojax._problems import Scaling
    from radojax.boosting import Rounds

    state = dict(state)
    if "coef_" in state:  # Before 0.6, only the last round of a fit with an intercept was.
        is_last = "_steps" not in state and state["fit_intercept"] and not state["keep_best"]
        state.setdefault("_is_calibrated_", is_last)
    if "_steps" in state:  # Version 0.1 boosted the intercept as one more feature.
        steps, width = state.pop("_steps"), state.pop("_width")
        mean, scale = state.pop("_mean"), state.pop("_scale")
        moves, starts = np.stack([steps, 0 * steps], -1), np.zeros((len(steps), width), steps.dtype)
        scaling = Scaling.of(mean, 1 / scale, width > len(mean))
        state["_rounds_"] = Rounds(state.pop("_features"), moves, starts, scaling)
    elif "_rounds_" in state and isinstance(old := state["_rounds_"].scaling, _Scaling):
        state["_rounds_"] = state["_rounds_"]._replace(scaling=Scaling.of(*old))
    return state


def _look_up(home: str, name: str) -> object:
    if name.startswith("__"):  # Tools probe every module for such names.
        raise AttributeError(name)
    return getattr(importlib.import_module(f"radojax.{home}"), name)


class _FormerModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """An import hook for the former modules. Python asks it only after every other finder."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        package, _, former = name.partition(".")
        is_former = package == "radojax" and (former in _MOVED or former in _CHANGED)
        return importlib.machinery.ModuleSpec(name, self) if is_former else None

    def exec_module(self, module: types.ModuleType) -> None:
        former = module.__name__.removeprefix("radojax.")
        vars(module).update(_CHANGED.get(former, {}))
        if former in _MOVED:
            vars(module)["__getattr__"] = functools.partial(_look_up, _MOVED[former])


sys.meta_path.append(_FormerModules())
