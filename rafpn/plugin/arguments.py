"""Our keys, our errors and our quick exit on the `yolo` command line."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

from rafpn.errors import InputError
from rafpn.plugin.patches import require_all
from rafpn.runtime.ending import skip_last_collection
from rafpn.settings import KEYS, checked


def admit_our_keys(check: Callable[..., None]) -> Callable[..., None]:
    @wraps(check)
    def check_dict_alignment(base: dict[str, Any], custom: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        if "lr0" in base:  # not `yolo settings` or `yolo solutions`
            if custom.keys() & KEYS.keys():
                require_all()
            custom.update(checked(custom))
            base = {name: key.default for name, key in KEYS.items()} | base
        check(base, custom, *args, **kwargs)

    return check_dict_alignment


def as_our_command(entrypoint: Callable[..., None]) -> Callable[..., None]:
    """A mistake in the user's input needs its message, and no traceback."""

    @wraps(entrypoint)
    def call(*args: Any, **kwargs: Any) -> None:
        if args or kwargs:  # a program gave the command as a string. It goes on, and may want to catch errors.
            entrypoint(*args, **kwargs)
            return
        try:
            entrypoint()
        except InputError as error:
            raise SystemExit(f"rafpn: {error}") from None
        if "rafpn.engine.options" in sys.modules:  # the run was ours
            skip_last_collection()

    return call
