import io

import numpy as np
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from qfleet.exploration.counts.cts import CTS, to_symbols
from qfleet.exploration.pictures import heat_map
from tests.helpers import Pipeline, logged_segments, small_settings


def test_the_surprise_map_marks_the_pixels_that_changed():
    frames = np.zeros((21, 84, 84), np.uint8)
    frames[-1, 10:12, 60:62] = 255
    (model := CTS(threads=2)).update(to_symbols(frames))
    probabilities = model.last_probabilities(20)
    assert np.argwhere(probabilities < 0.1).tolist() == [[5, 30]]


def test_the_heat_map_is_brighter_where_visits_are_more():
    picture = heat_map(np.array([[0, 0, 0], [0, 1, 0]]), np.array([1, 100])).sum(axis=2)
    assert picture[60, 120] > picture[60, 40] > picture[140, 40] == 0


def test_places_outlast_a_kill_and_reach_tensorboard(tmp_path, address):
    settings = small_settings({"env": "maze"})
    Pipeline(settings, tmp_path, address).run_to(300).stop()
    Pipeline(settings, tmp_path, address).run_to(500).kill()
    last = Pipeline(settings, tmp_path, address).run_to(700).stop()
    logged = np.concatenate([segment.places for segment in logged_segments(last.folder)])
    places = last.learner.places
    assert len(places) == len(np.unique(logged, axis=0)) > 20
    assert places.get_state()["visits"].sum() == last.learner.ingest.steps

    events = EventAccumulator(str(last.folder.tensorboard)).Reload()
    assert events.Scalars("exploration/places")[-1].value == len(places)
    for tag in "most_novel_frames", "heat_map":
        encoded = events.Images(f"exploration/{tag}")[-1].encoded_image_string
        assert len(Image.open(io.BytesIO(encoded)).getcolors(2**16)) > 3
