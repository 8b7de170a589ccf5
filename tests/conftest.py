import gc
import os
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

# Before Ultralytics or Triton is imported, here or in a child process.
os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", RAFPN_THREADS="1")
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["YOLO_CONFIG_DIR"] = tempfile.mkdtemp(prefix="rafpn-tests-")

import pytest
import torch
import yaml
from filelock import FileLock
from ultralytics import YOLO
from ultralytics.utils import LOGGER

from rafpn.data.synthetic import write_scenes
from rafpn.files import bundled, read_yaml
from rafpn.runtime.telemetry import silence_openvino
from support import QUICK, write

silence_openvino()  # older releases do not know the variable

# The tests in gpu/ need few packages, as they run on machines that have what they have.
SCENE_SUFFIX = ".jpg" if find_spec("simplejpeg") else ".png"
with suppress(ImportError):
    import hypothesis

    hypothesis.settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
    hypothesis.settings.load_profile("repeatable")

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_collection_finish():
    """Ultralytics collects garbage several times in each run, and need not look through the libraries for it."""
    gc.freeze()


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A data YAML of 8 training and 4 validation scenes of 192x128."""
    return write_scenes(tmp_path_factory.mktemp("scenes"), train=8, val=4, size_wh=(192, 128), suffix=SCENE_SUFFIX)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A small R-AFPN that really detects, at `zoom=1`, and its data YAML. Parallel workers train it once.

    It is kept from one run of the tests to the next in the folder that `RAFPN_TEST_CACHE` names.
    """
    root = tmp_path_factory.getbasetemp()
    shared_root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root
    folder = Path(os.environ.get("RAFPN_TEST_CACHE") or shared_root) / "trained"
    weights = folder / "train/weights/best.pt"
    with FileLock(f"{folder}.lock"):
        if not weights.exists():
            data = write_scenes(folder, train=48, val=4, size_wh=(256, 192), suffix=SCENE_SUFFIX)
            recipe = {"zoom": 1, "crop": 96, "epochs": 8, "batch": 8, "nbs": 8, "optimizer": "Muon", "lr0": 0.006}
            gentle = {"scale": 0.1, "hsv_s": 0.2, "warmup_epochs": 0.5, "val": False}
            # A heavier object term makes it confident within these few steps.
            paper = read_yaml(bundled("models")["yolov5l-rafpn.yaml"])
            paper["head"][-1][3].append({"obj": 16})
            YOLO(write(folder / "yolov5n-quick.yaml", yaml.dump(paper))).train(
                data=data, **(QUICK | recipe | gentle), project=folder
            )
    return weights, folder / "scenes.yaml"


@pytest.fixture
def log(caplog):
    """What Ultralytics' logger has printed."""
    LOGGER.addHandler(caplog.handler)
    yield caplog
    LOGGER.removeHandler(caplog.handler)
