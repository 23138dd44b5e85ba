import runpy
import sys
from pathlib import Path

import numpy as np


def run(name, tmp_path, monkeypatch):
    path = str(Path(__file__).parents[3] / "examples" / f"{name}.py")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [path, "--quick"])
    return runpy.run_path(path), (tmp_path / f"{name}.html").read_text()


def test_the_countdown_is_read_better_and_never_goes_up_live(tmp_path, monkeypatch):
    found, page = run("video_phases", tmp_path, monkeypatch)
    assert found["audit"].verdict == "helps"
    assert found["audit"].after > found["audit"].before + 0.15
    live = np.concatenate([each.labels["digit"] for each in found["answers"]])
    assert len(live) == len(found["frames"])
    assert set(np.diff(live)) == {0, -1}
    assert page.count('class="timeline"') == 6


def test_the_lockers_are_read_better_and_drawn_on_their_photos(tmp_path, monkeypatch):
    found, page = run("ordered_boxes", tmp_path, monkeypatch)
    assert found["audit"].verdict == "helps"
    assert found["audit"].after > 0.9 > found["audit"].before
    assert page.count("<image href=") == 6
