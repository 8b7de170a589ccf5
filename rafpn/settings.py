"""Our `yolo` keys, and how defaults, a checkpoint's saved settings and the user's arguments combine."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from rafpn.errors import InputError, near_matches

Settings = dict[str, Any]
RUN_MODES = ("train", "val", "predict", "track")
AUTO = "auto"
LEARNT = "learnt"  # as `zoom`: the checkpoint's scale for frames like its training frames, and else `auto`
PROTOCOL_NAMES = ("visdrone", "tinyperson", "uavdt", "coco")


def _number(low: float, high: float) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, (int, float)) and not isinstance(value, bool) and low <= value <= high


def _pixels(value: Any) -> bool:
    return _number(64, 16384)(value) and value % 1 == 0


def _or_one_of(accepts: Callable[[Any], bool], *words: str) -> Callable[[Any], bool]:
    return lambda value: value in words or accepts(value)


@dataclass(frozen=True)
class Key:
    default: Any
    modes: tuple[str, ...]
    accepts: Callable[[Any], bool]
    expected: str


KEYS = {
    "zoom": Key(None, RUN_MODES, _or_one_of(_number(0.01, 16), AUTO, LEARNT), "a factor from 0.01 to 16, or auto"),
    "crop": Key(
        None, ("train",), _or_one_of(_pixels, AUTO), "a whole number of pixels from 64 to 16384, auto, or 0 for none"
    ),
    "cropmix": Key(0.0, ("train",), _number(0, 1), "a probability from 0 to 1"),
    "backbone_lr": Key(1.0, ("train",), _number(0, 1), "a share of lr0 from 0 to 1"),
    "tile": Key(None, RUN_MODES, _pixels, "a whole number of pixels from 64 to 16384, or 0 for none"),
    "overlap": Key(None, RUN_MODES, _number(0, 0.75), "a share of the tile from 0 to 0.75"),
    "protocol": Key(None, ("train", "val"), PROTOCOL_NAMES.__contains__, f"one of {', '.join(PROTOCOL_NAMES)}"),
    "fast": Key(True, RUN_MODES, lambda value: isinstance(value, bool), "True or False"),
}
# `cache` keeps decoded images only where they fit, so it can be on.
BASE = {**{name: key.default for name, key in KEYS.items()}, "max_det": 3000, "cache": True}
# The stock keys of `defaults:` that also hold outside training. A recipe's `batch`, for one, does not.
SHARED = {"imgsz", "conf", "iou", "max_det", "agnostic_nms", "nms", "classes", "single_cls", "tracker", "line_width"}

TRACKER = Path(__file__).with_name("tracking") / "tinytrack.yaml"

SCALE_KEYS = ("imgsz", "zoom")
SAVED_VERSION = 2
SAVED_KEYS = (*SCALE_KEYS, "crop", "tile", "overlap", "iou", "max_det")
FORMER_OVERLAP = 0.2  # which older checkpoints and exports recorded when none was given
LEARNT_KEYS = ("frame_sides", "object_sizes", "thresholds")  # what format 2 adds, where training has measured it


def checked(values: Mapping[str, Any], source: str = "") -> Settings:
    """`values`, with ours in their one spelling. `source` starts the message of an error."""
    result = dict(values)
    for name in KEYS.keys() & values.keys():
        key = KEYS[name]
        value = values[name].lower() if isinstance(values[name], str) else values[name]
        if name in ("crop", "tile") and value in (0, None):
            value = None
        elif not (value is None and key.default is None) and not key.accepts(value):
            raise InputError(f"{source}{name}={value} is invalid: it must be {key.expected}")
        result[name] = int(value) if name in ("crop", "tile") and value not in (None, AUTO) else value
    return result


def checked_layer(values: Mapping[str, Any], source: str = "") -> Settings:
    """The same for the settings of one source, which may give the scale only once."""
    if values.get("zoom") is not None and values.get("imgsz") is not None:
        raise InputError(f"{source}zoom and imgsz are two ways to give the scale. Give one; `crop=` sets the window.")
    return checked(values, source)


def read_defaults(
    content: Mapping[str, Any], file: object, stock_keys: Mapping[str, Any], section: str = "defaults"
) -> Settings:
    if misspelt := misspelt_defaults(content):
        raise InputError(f"{file}: there is no section `{misspelt}:`. Did you mean `defaults:`?")
    defaults = content.get(section) or {}
    if not isinstance(defaults, dict):
        raise InputError(f"{file}: `{section}:` must hold `key: value` lines")
    known = [name for name in (*KEYS, *stock_keys) if name not in ("model", "data", "mode", "task", "resume", "cfg")]
    if unknown := [name for name in defaults if name not in known]:
        raise InputError(f"{file}: `{section}:` cannot set {unknown[0]!r}. {near_matches(unknown[0], known)}")
    return checked_layer(defaults, f"{file}: ")


def misspelt_defaults(content: Mapping[str, Any]) -> str | None:
    """A section that holds a scale or one of our keys, and whose name is nearly `defaults`. Nothing would read it."""
    for name, section in content.items():
        holds_settings = isinstance(section, dict) and section.keys() & {*KEYS, "imgsz", "epochs"}
        if holds_settings and name != "defaults" and get_close_matches(str(name).lower(), ["defaults"], cutoff=0.8):
            return name
    return None


def resolve(mode: str, defaults: list[Settings], remembered: Settings, user: Settings) -> Settings:
    """Later layers win: ours, each of `defaults`, what the checkpoint remembers, and the user.

    Training starts on new data. There the checkpoint gives no scale or crop, and yields to the last of `defaults`.
    """
    user = checked_layer(user)
    for name in KEYS.keys() & user.keys():
        if mode not in KEYS[name].modes and user[name] != KEYS[name].default:
            raise InputError(f"{name}= has no meaning in {mode}. It is for {', '.join(KEYS[name].modes)}.")
    if mode == "train":
        return _resolve_training(defaults, remembered, user)
    if mode == "val" and isinstance(user.get("zoom"), str):
        raise InputError(f"zoom={user['zoom']} has no meaning in val, which keeps one scale so that scores compare")

    settings = _combined([*map(_for_inference, (BASE, *defaults, remembered)), user])
    wants_our_tracker = mode == "track" and settings.setdefault("tracker", TRACKER.name) == TRACKER.name
    if wants_our_tracker and not Path(TRACKER.name).exists():  # the user's own copy comes first
        settings["tracker"] = str(TRACKER)
    return settings


def _resolve_training(defaults: list[Settings], remembered: Settings, user: Settings) -> Settings:
    kept = {name: value for name, value in remembered.items() if name not in (*SCALE_KEYS, "crop")}
    layers = [*defaults[:-1], kept, *defaults[-1:], user]
    settings = _combined([BASE, *layers])
    if settings["zoom"] == LEARNT:
        raise InputError(f"zoom={LEARNT} has no meaning in train. Give a number, or auto to follow the labels.")
    if not settings["zoom"] and "imgsz" not in settings:
        settings["zoom"] = AUTO
    if settings["zoom"] and not any("crop" in layer for layer in layers):
        settings["crop"] = AUTO
    return settings


def _for_inference(layer: Settings) -> Settings:
    """In `defaults:`, `auto` speaks of training."""
    return {name: value for name, value in layer.items() if (name in SHARED or name in KEYS) and value != AUTO}


def _combined(layers: list[Settings]) -> Settings:
    settings: Settings = {}
    for layer in layers:
        _overlay(settings, layer)
    return settings


def _overlay(settings: Settings, layer: Settings) -> None:
    if layer.get("zoom") or layer.get("imgsz"):
        settings.pop("imgsz", None)
        settings["zoom"] = None
    settings.update({name: value for name, value in layer.items() if value is not None or name != "imgsz"})


def saved_settings(settings: Settings) -> Settings:
    """What a checkpoint and its exports remember. Plain values only, so that it loads without rafpn."""
    unused = "imgsz" if settings["zoom"] else "zoom"
    saved = {name: settings[name] for name in SAVED_KEYS if name != unused}
    learnt = {name: settings[name] for name in LEARNT_KEYS if name in settings}
    marks = {"overlap_is_given": True} if saved["overlap"] == FORMER_OVERLAP else {}
    return {"version": SAVED_VERSION, **saved, **learnt, **marks}


def read_saved_settings(saved: Settings) -> Settings:
    if saved["version"] > SAVED_VERSION:
        raise InputError(f"This model was saved by a newer rafpn, in format {saved['version']}. Upgrade rafpn.")
    settings = {name: saved[name] for name in SAVED_KEYS if name in saved}
    if saved.get("overlap") == FORMER_OVERLAP and not saved.get("overlap_is_given"):
        settings["overlap"] = None
    return settings
