import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rafpn.geo.join import Marks, join


def joined(east, views, north=0.0, **given):
    """Sightings along a line, by default of one block and class. The result numbers objects as they first appear."""
    count = len(east)
    usual = {"sizes": 3.0, "tolerances": 2.0, "errors": 7.0, "blocks": 0, "classes": 0, "is_weak": False, "leans": 0.0}
    values = {name: np.broadcast_to(value, count) for name, value in (usual | given).items()}
    values["leans"] = np.outer(values["leans"], (1, 0, 0))
    points = np.column_stack(np.broadcast_arrays(east, north, 0.0))
    labels = join(Marks(points=points, views=np.array(views), **values)).tolist()
    return [list(dict.fromkeys(labels)).index(label) for label in labels]


def test_cars_side_by_side_stay_apart_even_if_each_photo_misses_one():
    assert joined([0, 3, 3.4, 6.4], views=[0, 0, 1, 1]) == [0, 1, 1, 2]


def test_unaligned_photos_join_within_the_error_and_the_class():
    assert joined([0, 5, 20, 25], views=[0, 1, 0, 1], blocks=[0, 1, 0, 1], classes=[0, 0, 0, 1]) == [0, 0, 1, 2]
    assert joined([0, 5], views=[0, 1], blocks=[0, 1], errors=np.nan) == [0, 1]


def test_a_car_may_be_a_van_in_another_photo_but_not_the_person_beside_it():
    assert joined([0, 0.5], views=[0, 1], classes=[0, 1]) == [0, 0]
    assert joined([0, 0.5], views=[0, 1], classes=[0, 1], sizes=[3, 0.5]) == [0, 1]


def test_a_weak_second_box_does_not_take_the_place_of_the_strong_one():
    assert joined([0, 0.6, 0.5], views=[0, 0, 1], is_weak=[False, True, False]) == [0, 1, 0]


def test_a_standing_person_is_one_from_opposite_sides():
    from_both_sides = {"views": [0, 1], "leans": [1.5, -1.5], "tolerances": 1.0}
    assert joined([1.4, -1.4], **from_both_sides) == [0, 0]
    assert joined([-1.4, 1.4], **from_both_sides) == [0, 1]  # that would be below the ground


def test_neighbours_whose_rays_cross_from_opposite_sides_stay_apart():
    """A ray to the first from the east passes through those to the second from the west, 0.6 m up."""
    east = [3.1, 3.1, 3.1, 0, 0.1, 0.1, 3, 3]
    leans = [2, 2.5, 3, -2.5, 2, 2.5, -2, -3]
    aside = [0, 0, 0, 0, 0.2, 0.2, 0.2, 0.2]
    assert joined(east, [0, 1, 2, 3, 0, 1, 4, 3], north=aside, leans=leans) == [0, 0, 0, 1, 1, 1, 0, 0]


def test_hundreds_of_photos_from_one_spot_give_each_object_once():
    east = np.tile([0, 3.0, 6], 300) + np.random.default_rng(0).normal(0, 0.2, 900)
    assert joined(east, views=np.arange(900) // 3) == [0, 1, 2] * 300


@given(st.lists(st.tuples(st.floats(0, 10) | st.just(np.nan), st.integers(0, 5)), min_size=1, max_size=30))
def test_no_object_is_twice_in_one_photo(sightings):
    east, views = zip(*sightings)
    labels = joined(east, views, blocks=np.array(views) // 2)
    assert len(set(zip(labels, views))) == len(labels)
