import pytest

from neurometa.support.edits import edit_distance, edits


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("AB1", "AB1", []),
        ("A8C", "ABC", ["replaced '8' with 'B' at 1"]),
        ("xcafé", "cafés", ["dropped 'x' at 0", "inserted 's' at 5"]),
        ("", "猫", ["inserted '猫' at 0"]),
    ],
)
def test_edits_are_placed_in_the_first_string(before, after, expected):
    assert list(map(str, edits(before, after))) == expected
    assert edit_distance(before, after) == len(expected)
