"""What users stored with an earlier release must open whole. Never regenerate the files in `stored/`; add new ones."""

import numpy as np
import pytest
import torch
from ultralytics import YOLO

from support import ROOT

# The mean of each row of the output.
EXPECTED = {
    "v1-anchor": [23.57429, 16.48883, 6.46527, 8.57309, 0.0008],
    "v1-anchor-free": [28.15544, 14.87615, 24.45516, 12.89419, 0.00807],
    "v1-cascade": [15.26041, 13.88613, 18.42381, 10.06687, 0.01044],
}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_checkpoint_and_its_yaml_give_the_same_output(name):
    image = torch.linspace(0, 40, 3 * 32 * 48).sin().abs().view(1, 3, 32, 48)
    stored = YOLO(ROOT / f"tests/stored/{name}.pt")
    rebuilt = YOLO(ROOT / f"tests/stored/{name}.yaml").model.eval()
    rebuilt.load_state_dict(stored.model.state_dict())
    for network in (stored.model, rebuilt):
        assert network(image)[0][0].mean(1).tolist() == pytest.approx(EXPECTED[name], rel=1e-3, abs=1e-4)
    stored.predict(np.zeros((32, 32, 3), np.uint8))
    assert (stored.predictor.args.zoom, stored.predictor.args.max_det) == (2, 500)
