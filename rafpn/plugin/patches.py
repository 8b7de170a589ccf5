"""Every change that we make to Ultralytics, in one table.

Each patch is made once and keeps no state, and a stock call passes through it untouched. One that does not fit the
installed Ultralytics is left out: stock calls still work then, and ours are refused with the reason.
"""

import inspect
import logging
import sys
from dataclasses import dataclass
from functools import reduce
from importlib import import_module
from types import ModuleType

from rafpn.errors import InputError


@dataclass(frozen=True)
class Patch:
    module: str  # below `ultralytics`
    name: str  # a function or method, or a table
    change: str  # our function, below `rafpn`, that takes the original and gives what takes its place
    parameters: str = ""  # the original's first parameters, as far as we rely on them
    essential: bool = True  # without it, our results would be wrong


PATCHES = (
    Patch("cfg", "check_dict_alignment", "plugin.arguments:admit_our_keys", "base custom"),
    Patch("cfg", "entrypoint", "plugin.arguments:as_our_command", essential=False),
    Patch("nn.tasks", "yaml_model_load", "plugin.building:find_our_yamls", "path"),
    Patch("nn.tasks", "parse_model", "plugin.building:build_our_rows", "d ch verbose"),
    Patch("nn.tasks", "torch_safe_load", "plugin.building:load_our_checkpoints", "weight safe_only"),
    Patch("engine.model", "yaml_model_load", "plugin.building:find_our_yamls", "path"),
    Patch("engine.model", "Model._smart_load", "plugin.modes:choose_model_class", "self key"),
    Patch("engine.model", "Model.train", "plugin.modes:route_train", "self trainer"),
    Patch("engine.model", "Model.val", "plugin.modes:route_val", "self validator"),
    Patch("engine.model", "Model.predict", "plugin.modes:route_predict", "self source stream predictor"),
    Patch("engine.model", "Model.track", "plugin.modes:mark_default_conf", "self"),
    Patch("engine.model", "Model.load", "plugin.modes:carry_record", "self"),
    Patch("engine.model", "Model.export", "plugin.modes:route_export", "self"),
    Patch("engine.validator", "check_det_dataset", "engine.overrides:replaceable"),
    Patch("engine.trainer", "check_amp", "engine.overrides:replaceable", essential=False),
    Patch("data.utils", "check_font", "engine.offline:with_local_fonts", essential=False),
    Patch("utils.plotting", "check_font", "engine.offline:with_local_fonts", essential=False),
    Patch("trackers.track", "TRACKER_MAP", "plugin.tracking:add_our_tracker"),
    Patch("solutions.solutions", "BaseSolution.__init__", "plugin.solutions:without_stock_defaults", "self"),
)
MODULES = tuple(dict.fromkeys(f"ultralytics.{patch.module}" for patch in PATCHES))

misfits: dict[Patch, str] = {}  # the patches that were left out, and why


def apply(module: ModuleType) -> None:
    """Make this module's patches. It never raises, as it runs in programs that have nothing to do with rafpn."""
    for patch in PATCHES:
        if module.__name__ != f"ultralytics.{patch.module}":
            continue
        try:
            _apply(patch, module)
        except Exception as error:
            is_first = not _refusal()
            misfits[patch] = f"{module.__name__}.{patch.name}: {error}"
            if is_first and patch.essential:
                logging.getLogger("rafpn").warning(_refusal())


def require_all() -> None:
    """Refuse one of our models, formats or keys if an essential patch was left out."""
    if refusal := _refusal():
        raise InputError(refusal)


def _apply(patch: Patch, module: ModuleType) -> None:
    *owners, name = patch.name.split(".")
    owner = reduce(getattr, owners, module)
    original = getattr(owner, name)
    if getattr(original, "patched_by_rafpn", False):  # it was imported by name from a module that we have patched
        return
    _check_parameters(original, patch.parameters.split())
    our_module, function = patch.change.split(":")
    changed = getattr(import_module(f"rafpn.{our_module}"), function)(original)
    if callable(changed):
        changed.patched_by_rafpn = True
    setattr(owner, name, changed)


def _check_parameters(function: object, expected: list[str]) -> None:
    if not expected:
        return
    parameters = inspect.signature(function).parameters  # type: ignore[arg-type]
    is_wrapper = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters.values())
    if not is_wrapper and list(parameters)[: len(expected)] != expected:
        raise TypeError(f"it takes ({', '.join(parameters)}), where ({', '.join(expected)}) was expected")


def _refusal() -> str:
    reasons = [reason for patch, reason in misfits.items() if patch.essential]
    if not reasons:
        return ""
    version = getattr(sys.modules["ultralytics"], "__version__", "")
    return (
        f"rafpn does not fit Ultralytics {version} ({'; '.join(reasons)}). Stock models still work. For rafpn's, "
        "upgrade rafpn or install an earlier Ultralytics."
    )
