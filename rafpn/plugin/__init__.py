"""The import hook that patches Ultralytics' modules as they load. It costs nothing until then."""

import os
import sys

TYPE_CHECKING = False  # importing `typing` would slow down every Python start
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

# Host module -> the module of ours whose `patch(host)` changes it.
PATCHES = {
    "ultralytics.cfg": "rafpn.plugin.arguments",
    "ultralytics.nn.tasks": "rafpn.plugin.building",
    "ultralytics.engine.model": "rafpn.plugin.modes",
    "ultralytics.trackers.track": "rafpn.plugin.tracking",
}


class PatchingFinder:
    """Lets the other finders locate a host module, and patches it once it has run."""

    def find_spec(self, name: str, path: "list[str] | None", target: "ModuleType | None" = None) -> "ModuleSpec | None":
        if name not in PATCHES:
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None:
            return None
        run = spec.loader.exec_module

        def run_and_patch(module: "ModuleType") -> None:
            run(module)
            _patch(module)

        spec.loader.exec_module = run_and_patch  # type: ignore[method-assign]
        return spec


def _patch(host: "ModuleType") -> None:
    from importlib import import_module

    if host.__name__ in PATCHES:
        import_module(PATCHES[host.__name__]).patch(host)


def is_active() -> bool:
    return any(isinstance(finder, PatchingFinder) for finder in sys.meta_path)


def activate() -> None:
    """Patch Ultralytics, now or when it is imported, unless `RAFPN_DISABLE` is set."""
    if is_active() or os.environ.get("RAFPN_DISABLE", "").lower() not in {"", "0", "false"}:
        return
    sys.meta_path.insert(0, PatchingFinder())  # type: ignore[arg-type]
    for name in PATCHES:
        if name in sys.modules:
            _patch(sys.modules[name])
