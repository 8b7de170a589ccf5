"""The scale and the thresholds, from training to each way of running a checkpoint."""

import cv2
import numpy as np
import pytest
import yaml
from ultralytics import YOLO, solutions
from ultralytics.models.yolo.detect import DetectionPredictor

from rafpn import engine
from rafpn.errors import InputError
from rafpn.plugin.routing import settings_for
from support import QUICK, ROOT, build, write

FORMAT_1 = ROOT / "tests/stored/v1-anchor.pt"


@pytest.fixture
def photo(trained):
    return cv2.imread(str(min((trained[1].parent / "images/val").iterdir())))


def with_defaults(data, text):
    return write("mine.yaml", yaml.dump(yaml.safe_load(data.read_text()) | {"path": str(data.parent)}) + text)


def test_a_checkpoint_records_its_sizes_and_thresholds(trained):
    saved = YOLO(trained[0]).model.rafpn
    assert (saved["version"], saved["frame_sides"]) == (2, [256, 256, 256])
    assert len(saved["object_sizes"]) == len(saved["thresholds"]) == len(YOLO(trained[0]).names)
    assert all(4 < size < 40 for size in saved["object_sizes"])


def test_training_takes_no_scale_from_a_checkpoint(trained, scenes):
    YOLO("yolo26n.yaml").save("stock.pt")
    for weights in ("stock.pt", trained[0]):
        settings = settings_for(YOLO(weights), "train", {"data": with_defaults(scenes, "defaults: {zoom: 3}")}, None)
        assert (settings["zoom"], settings["crop"]) == (3, "auto")
    assert settings_for(YOLO(FORMAT_1), "train", {"data": scenes}, None)["zoom"] == "auto"
    assert settings_for(YOLO(trained[0]), "train", {"data": scenes, "tile": 64}, None)["imgsz"] == 1024  # the paper's


def test_a_fine_tune_with_no_settings_chooses_them_and_says_so(scenes, log, monkeypatch):
    monkeypatch.setattr("rafpn.engine.train.plan.LEAST_PIXELS", 1)
    monkeypatch.setattr("rafpn.engine.train.plan.PIXELS_PER_OBJECT", 5e4)
    YOLO("rafpn-n.yaml").save("start.pt")
    model = YOLO("start.pt")
    model.train(data=scenes, plots=False, device="cpu")
    args = yaml.safe_load((model.trainer.save_dir / "args.yaml").read_text())
    objects = len(model.trainer.label_sizes)
    epoch_pixels = 8 * np.prod(model.trainer.training_set.size_wh)
    assert args["epochs"] == round(5e4 * objects / epoch_pixels) > 1
    assert log.text.count("COCO protocol") == 2  # the last epoch, and the final check
    assert f"training from start.pt at zoom={args['zoom']:g} (chosen from the labels)" in log.text
    assert args["zoom"] == model.model.rafpn["zoom"]


def test_a_fine_tune_keeps_what_is_known_of_classes_with_the_same_name_or_a_synonym():
    known, new = build("rafpn-n.yaml", nc=4), build("rafpn-n.yaml", nc=3)
    known.names = dict(enumerate(["pedestrian", "people", "car", "bus"]))
    new.names = dict(enumerate(["Car", "sheep", "Person"]))
    new.load(known)
    before, after = (model.model[-1].cv3[0][-1].weight.flatten(1) for model in (known, new))
    assert (after[:, None] == before).all(2).nonzero().tolist() == [[0, 2], [2, 0]]
    assert known.names[0] == "pedestrian"


def test_predict_uses_the_recorded_thresholds_unless_conf_is_given(trained, photo):
    model = YOLO(trained[0])
    everything = model.predict(photo, conf=0.01)[0].boxes
    model.model.rafpn["thresholds"] = [0.999, *[0.01] * (len(model.names) - 1)]
    model.predictor = None
    for _ in range(2):  # Ultralytics sets up a first call and a later one differently
        found = model.predict(photo)[0].boxes
        assert len(found) == (everything.cls > 0).sum() < len(everything)
    assert len(model.predict(photo, conf=0.01)[0]) == len(everything)


def test_val_prints_each_threshold_and_keeps_one_scale(trained, log):
    model = YOLO(trained[0])
    model.val(data=trained[1], plots=False)
    table = log.text[log.text.index("Count bias") :].splitlines()[1:]
    assert [float(row.split()[2]) for row in table[: len(model.names)]] == model.model.rafpn["thresholds"]
    with pytest.raises(InputError, match="keeps one scale"):
        model.val(data=trained[1], zoom="auto")


def test_enlarged_and_pasted_photos_give_the_same_objects(trained, photo):
    model = YOLO(trained[0])
    count = len(model.predict(photo)[0])
    enlarged = cv2.resize(photo, None, fx=3, fy=3, interpolation=cv2.INTER_NEAREST)
    found = [len(result) for result in model.predict([enlarged, np.tile(photo, (4, 4, 1))])]
    assert count > 3
    assert found == pytest.approx([count, 16 * count], rel=0.25)
    assert len(model.predict(enlarged, zoom=1)[0]) != found[0]


def test_zoom_auto_needs_recorded_sizes(photo):
    with pytest.raises(InputError, match="zoom=auto needs"):
        YOLO(FORMAT_1).predict(photo, zoom="auto")


def test_weights_loaded_into_their_yaml_keep_their_scale(trained, photo):
    checkpoint = YOLO(trained[0])
    file = write("yolov5n-mine.yaml", yaml.dump(checkpoint.model.yaml))
    found = YOLO(file).load(trained[0]).predict(photo)[0].boxes.data
    assert found.numpy() == pytest.approx(checkpoint.predict(photo)[0].boxes.data.numpy(), abs=1e-3)


def test_a_predictor_that_would_lose_the_scale_is_refused(trained, photo):
    class Stock(DetectionPredictor):
        pass

    class Ours(engine.Predictor):
        pass

    model = YOLO(trained[0])
    with pytest.raises(InputError, match=r"Derive it from rafpn\.engine\.Predictor"):
        model.predict(photo, predictor=Stock)
    assert len(model.predict(photo, predictor=Ours)[0]) == len(YOLO(trained[0]).predict(photo)[0]) > 0


@pytest.mark.parametrize("options", [{}, {"tracker": "tinytrack.yaml"}])
def test_a_solution_tracks_what_track_does(trained, photo, options):
    model = YOLO(trained[0])
    counter = solutions.ObjectCounter(model=str(trained[0]), region=[(9, 0), (9, 99)], verbose=False, **options)
    for shift in range(4):
        frame = np.roll(photo, shift, 1)
        tracked = model.track(frame.copy(), persist=True)[0]
        counted = counter(frame.copy())
    assert counted.total_tracks == len(tracked) > 3


@pytest.mark.parametrize("change", [{"imgsz": 256}, {"zoom": 2}, {"crop": 128}])
def test_a_resumed_run_refuses_another_scale(trained, change):
    with pytest.raises(InputError, match="keeps its scale"):
        YOLO(trained[0]).train(resume=str(trained[0]), **change)


def test_a_misspelt_defaults_section_is_refused(scenes):
    with pytest.raises(InputError, match=r"mine\.yaml.*`default:`"):
        YOLO("yolo26n.yaml").train(data=with_defaults(scenes, "default: {zoom: 1}"), **QUICK)
    with pytest.raises(InputError, match="`Defaults:`"):
        YOLO(write("m.yaml", "base: yolo26n.yaml\nDefaults: {zoom: 1}")).train(data=scenes, **QUICK)
