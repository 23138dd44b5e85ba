from datetime import date, datetime, time, timedelta

import numpy as np
import pytest

import neurometa as nm
from neurometa.errors import InputError


def frames(rows=5, **options):
    return nm.Predictions.from_probs(np.full((rows, 2), 0.5), **options)


def test_rows_go_by_order_and_then_by_position():
    scenes = frames(scenes=list("babab"), order=[2, 1, 0, 1, 2]).by_scene
    assert [scenes.rows(s).tolist() for s in range(2)] == [[2, 0, 4], [1, 3]]
    assert scenes.numbers.tolist() == [0, 1, 0, 1, 0]
    assert scenes.highest(np.arange(5)).tolist() == [4, 3, 4, 3, 4]


def test_parts_hold_whole_scenes():
    scenes = frames(7, scenes=[0, 0, 0, 1, 2, 2, 3]).by_scene
    parts = [(rows.tolist(), starts.tolist()) for rows, starts in scenes.parts(2)]
    assert parts == [([3, 6], [0, 1, 2]), ([4, 5], [0, 2]), ([0, 1, 2], [0, 3])]


def test_a_scene_is_a_group_unless_groups_are_given():
    assert frames(scenes=list("aabbc")).groups.tolist() == list("aabbc")
    assert frames(scenes=list("aabbc"), groups=[1, 1, 1, 1, 2]).groups.tolist() == [1, 1, 1, 1, 2]


def test_scenes_survive_slicing_and_saving(tmp_path):
    own = frames(scenes=list("aabbc"), order=[1.5, 0, 0, 1, 0])[1:]
    own.save(tmp_path / "p.npz")
    for each in (own.bare(), nm.read(tmp_path / "p.npz")[0]):
        assert (each.scenes.tolist(), each.order.tolist()) == (list("abbc"), [0, 0, 1, 0])


def test_boxes_in_a_file_become_context(tmp_path):
    np.savez(tmp_path / "p.npz", probs=np.eye(2), scenes=[4, 4], boxes=np.ones((2, 4)))
    assert nm.read(tmp_path / "p.npz")[0].context["boxes"].shape == (2, 4)


@pytest.mark.parametrize(
    "order",
    [
        ["10", "9"],
        ["1700000000000000002", "1700000000000000001"],
        ["1,500", "1,25"],
        ["1:00:00", "59:59.5"],
        ["2024-03-31 03:00:00", "2024-03-31T02:30:00"],
        ["2024-01-01T00:30:00Z", "2024-01-01T01:00:00+01:00"],
        [datetime(2024, 1, 1, 1), date(2024, 1, 1)],
        [time(10), time(9, 59)],
        [timedelta(1), timedelta(hours=23)],
    ],
)
def test_an_order_of_text_or_times_is_read_as_numbers(order):
    assert frames(2, scenes=[0, 0], order=order).by_scene.sequence.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scenes": list("aba"), "groups": [1, 2, 3]}, "scene 'a' has rows in the groups 1 and 3"),
        ({"scenes": list("aab"), "order": [0, 1, np.nan]}, "order is missing in scene 'b', row 2"),
        ({"scenes": list("aab"), "order": [0, None, 1]}, "order is missing in scene 'a', row 1"),
        ({"scenes": [7, 7, 7], "order": ["1", "late", "2"]}, "'late' in scene 7, row 1"),
        ({"scenes": [7, 7, 7], "order": ["999", "1,000", "2"]}, "or thousands: '1,000' in scene 7"),
        ({"scenes": ["a", None, "b"]}, "missing in scenes, row 1"),
        ({"order": [0, 1, 2]}, "pass `scenes` too"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(InputError, match=message):
        frames(3, **options)
