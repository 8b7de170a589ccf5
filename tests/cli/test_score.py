import json
import shutil

import pytest

from support import benchmark_yaml, run, sample, shared, write


def score(detections, data, *options):
    return run("rafpn", "score", detections, "--data", data, *options, check=False)


@pytest.fixture
def visdrone():
    return benchmark_yaml("visdrone2019", shared("data/visdrone-mini"))


def test_visdrone(visdrone):
    done = score(sample("visdrone-scoring/detections"), visdrone, "--json")
    assert json.loads(done.stdout) == pytest.approx(
        json.loads(sample("visdrone-scoring/expected.json").read_text()), abs=1e-6
    )
    assert "127 of 143 images have no result file" in done.stderr


def test_tinyperson():
    done = score(
        sample("tinyperson/detections.json"), benchmark_yaml("tinyperson", sample("tinyperson/tiny_set")), "--json"
    )
    expected = json.loads(sample("tinyperson/expected.json").read_text())["max_dets_200"]
    assert json.loads(done.stdout) == pytest.approx(expected, abs=1e-6)


def test_uavdt():
    arguments = sample("uavdt/detections"), benchmark_yaml("uavdt", sample("uavdt"))
    expected = json.loads(sample("uavdt/expected.json").read_text())
    sequences = expected.pop("per_sequence")
    assert json.loads(score(*arguments, "--json").stdout) == pytest.approx(expected, abs=1e-6)
    assert ", ".join(f"{name} {scores['AP_rounded']}" for name, scores in sequences.items()) in score(*arguments).stdout


def test_the_report_names_protocol_cap_classes_and_sizes(visdrone):
    report = score(sample("visdrone-scoring/detections"), visdrone).stdout
    for text in ("VisDrone protocol", "first 500 detections", "AP=25.22", "awning-tricycle", "under 8 px", "32-96 px"):
        assert text in report


def test_a_bad_detection_row_stops_the_score(visdrone):
    file = next(sample("visdrone-scoring/detections").iterdir())
    write(f"found/{file.name}", "1,2,3,4,0.5,1,-1,-1\n1,2,3,oops,0.5,1,-1,-1\n")
    done = score("found", visdrone)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.strip() == f"rafpn score: found/{file.name}:2: 'oops' is not a number"


def test_a_missing_sequence_counts_as_missed():
    write("found/x", "")
    shutil.copyfile(sample("uavdt/detections/M0801.txt"), "found/M0801.txt")
    done = score("found", benchmark_yaml("uavdt", sample("uavdt")), "--json")
    assert (json.loads(done.stdout)["truths"], json.loads(done.stdout)["true_positives"]) == (642, 249)
    assert "No result file for M1004" in done.stderr
