"""Chooses, call by call, between Ultralytics' classes and ours.

A call is ours if it names one of our models, formats or keys. Any other goes through untouched.
"""

import re
from collections.abc import Callable
from difflib import get_close_matches
from functools import wraps
from logging import LogRecord
from pathlib import Path
from typing import Any

from rafpn import engine
from rafpn.data.spec import FORMATS
from rafpn.engine.settings import KEYS, Settings, checked, make_record, read_defaults, read_record, resolve
from rafpn.errors import InputError
from rafpn.files import bundled, locate, peek_yaml
from rafpn.footage.tiling import AUTOMATIC_TILE

WORKERS = {"train": "trainer", "val": "validator", "predict": "predictor"}
FROM_CHECKPOINT = ("imgsz", "data", "task", "single_cls", "model")  # the rest of `overrides` is the user's


def patch(host: Any) -> None:
    for mode in WORKERS:
        setattr(host.Model, mode, _routed(mode, getattr(host.Model, mode)))
    host.Model.export = _with_record(host.Model.export)
    smart_load = host.Model._smart_load

    @wraps(smart_load)
    def _smart_load(self: Any, key: str) -> Any:
        return _build_model if key == "model" and _is_plain_detector(self) else smart_load(self, key)

    host.Model._smart_load = _smart_load
    from ultralytics.nn import tasks

    host.yaml_model_load = tasks.yaml_model_load  # it may have been imported by name before we patched it


def _build_model(config: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
    from rafpn.engine.model import model_class

    return model_class(config)(config, *args, **kwargs)


def _is_ours(kind: type) -> bool:
    """Without importing our classes, which a stock call should not wait for."""
    return any(base.__module__.startswith("rafpn.") for base in kind.__mro__)


def _is_plain_detector(model: Any) -> bool:
    from ultralytics import YOLO

    return isinstance(model, YOLO) and model.task == "detect" and type(model).task_map is YOLO.task_map


def _routed(mode: str, method: Callable[..., Any]) -> Callable[..., Any]:
    worker = WORKERS[mode]
    position = 2 if mode == "predict" else 0

    @wraps(method)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        given = args[position] if len(args) > position else kwargs.get(worker)
        settings = _settings(self, kwargs.get("mode", mode) if mode == "predict" else mode, kwargs, given)
        if mode == "predict" and _is_ours(type(self.predictor)) != (settings is not None):
            self.predictor = None  # the host would reuse it
        if settings is None:
            return method(self, *args, **kwargs)
        if given is None:
            args, settings[worker] = args[:position], getattr(engine, worker.title())
        return method(self, *args, **settings)

    return call


def _with_record(export: Callable[..., Any]) -> Callable[..., Any]:
    """An export remembers the checkpoint's scale. Here `imgsz` is only the size of its input."""

    @wraps(export)
    def call(self: Any, **kwargs: Any) -> Any:
        from ultralytics.utils import DEFAULT_CFG_DICT, LOGGER

        size = {key: kwargs.pop(key) for key in kwargs.keys() & {"imgsz"}}
        if (settings := _settings(self, "export", kwargs, None)) is None:
            return export(self, **kwargs, **size)
        record = make_record(DEFAULT_CFG_DICT | settings)
        side = record["tile"] or record.get("imgsz") or AUTOMATIC_TILE
        arguments = {"imgsz": side, "iou": record["iou"], "max_det": record["max_det"]} | kwargs | size

        def remember(exporter: Any) -> None:
            exporter.metadata["rafpn"] = record

        def drop_size_hint(line: LogRecord) -> bool:
            """The commands that the host suggests give the input's size as `imgsz`, which would change the scale."""
            line.msg = re.sub(r"(yolo (?:predict|val) .*) imgsz=[\d,]+", r"\1", str(line.msg))
            return True

        self.add_callback("on_export_start", remember)
        LOGGER.addFilter(drop_size_hint)
        try:
            return export(self, **{key: value for key, value in arguments.items() if key not in KEYS})
        finally:
            self.callbacks["on_export_start"].remove(remember)
            LOGGER.removeFilter(drop_size_hint)

    return call


def _settings(model: Any, mode: str, kwargs: Settings, worker: type | None) -> Settings | None:
    """All the arguments of one of our calls, or None for a stock call."""
    from ultralytics.utils import DEFAULT_CFG_DICT, YAML, checks

    user = {key: value for key, value in model.overrides.items() if key not in FROM_CHECKPOINT}
    if mode == "train" and kwargs.get("cfg"):
        user |= {
            key: value
            for key, value in YAML.load(checks.check_yaml(kwargs["cfg"])).items()
            if key not in ("model", "task", "mode", "cfg")
        }
    user |= kwargs
    keys = [key for key in KEYS if key in user]
    if not _is_plain_detector(model) or (worker and not _is_ours(worker)):
        if keys:
            raise InputError(
                f"{keys[0]}= needs a YOLO detection model, and rafpn's own trainer, validator or predictor"
            )
        return None

    record = _record(model, user.get("resume") if mode == "train" else None)
    config = getattr(model.model, "yaml", {})
    data_name = user.get("data") or (model.overrides.get("data") if mode == "val" else None)
    data_file, data = _peek_data(data_name if mode in ("train", "val") else None)
    is_our_model = _is_ours(type(model.model)) or "defaults" in config
    if not (keys or record or is_our_model or data_file):
        return None

    if mode == "train" and _resumes(model, user.get("resume")):
        return checked(kwargs)  # the checkpoint has the rest
    remembered = read_record(record) if record else {}
    if (imgsz := model.overrides.get("imgsz")) is not None:
        is_users = imgsz != (model.ckpt or {}).get("train_args", {}).get("imgsz", DEFAULT_CFG_DICT["imgsz"])
        if is_users and not user.keys() & {"imgsz", "zoom"}:
            user["imgsz"] = imgsz
        elif not record and "train_args" in (model.ckpt or {}):
            remembered = {"imgsz": imgsz}
    elif not record and (size := _metadata(model).get("imgsz")):
        remembered = {"imgsz": size}
    sources = ((config, config.get("yaml_file")), (data, data_file))
    return resolve(mode, [read_defaults(c, file, DEFAULT_CFG_DICT) for c, file in sources], remembered, user)


def _resumes(model: Any, resume: Any) -> bool:
    return isinstance(resume, (str, Path)) or (bool(resume) and (model.ckpt or {}).get("optimizer") is not None)


def _record(model: Any, resume: Any) -> Settings | None:
    if isinstance(resume, (str, Path)) and Path(resume).is_file():
        from ultralytics.nn.tasks import load_checkpoint

        return getattr(load_checkpoint(resume)[0], "rafpn", None)
    return getattr(model.model, "rafpn", None) or _metadata(model).get("rafpn")


def _metadata(model: Any) -> Settings:
    """What an exported model says of its size and of our record. It is read once."""
    if not isinstance(model.model, (str, Path)):
        return {}
    if "_rafpn_metadata" not in vars(model):
        from ast import literal_eval

        from ultralytics.nn.backends.base import BaseBackend

        found = BaseBackend.read_metadata(model.model)
        model._rafpn_metadata = {key: literal_eval(str(found[key])) for key in found.keys() & {"imgsz", "rafpn"}}
    return model._rafpn_metadata


def _peek_data(name: Any) -> tuple[Path | None, Settings]:
    """The data YAML and its content, if it is ours. Near misses count, so that they get our message."""
    if not isinstance(name, (str, Path)):
        return None, {}
    if not (file := locate(Path(name), "data")):
        is_misspelt = get_close_matches(Path(name).name, bundled("data"), cutoff=0.85)
        return (Path(name) if is_misspelt else None), {}
    content = {str(key).lower(): value for key, value in peek_yaml(file).items()}
    kind = str(content.get("format")).strip().lower()
    # Other tools write `format: yolov8` and the like into stock data YAMLs.
    is_ours = kind in FORMATS or (not kind.startswith("yolo") and get_close_matches(kind, FORMATS, cutoff=0.7))
    return (file, content) if is_ours or "defaults" in content else (None, {})
