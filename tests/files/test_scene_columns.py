import numpy as np
import pandas as pd
import pytest

import neurometa as nm
from neurometa.cli import main
from neurometa.errors import InputError
from neurometa.files.reading import stream_for

STEADY = nm.Knowledge(rules={"steady": {"rule": "label == previous(label)", "weight": 3.0}})


def table(scenes, /, **names):
    rng = np.random.default_rng(0)
    probs = rng.uniform(size=len(scenes))
    columns = {"scenes": scenes, "order": rng.permutation(len(scenes))}
    return pd.DataFrame({"prob_a": probs, "prob_b": 1 - probs, **columns}).rename(columns=names)


def test_the_columns_stay_context_until_a_rule_needs_them():
    plain = nm.from_frame(table(list("aabb")))[0]
    assert (plain.scenes, plain.groups, set(plain.context)) == (None, None, {"scenes", "order"})
    for placed in (plain.with_knowledge(STEADY), nm.from_frame(table(list("aabb")), STEADY)[0]):
        assert placed.scenes.tolist() == placed.groups.tolist() == list("aabb")
        assert placed.order.tolist() == plain.context["order"].tolist()
    unordered = nm.Knowledge(rules={"once": "distinct(label)"})
    assert nm.from_frame(table(list("aabb")), unordered)[0].order is None


def test_columns_of_any_name_can_be_pointed_to():
    frame = table(list("aabb"), scenes="Video", order="t", prob_a="a", prob_b="b")
    predictions = nm.from_frame(frame, columns={"scenes": "video", "order": "t", "prob_*": "*"})[0]
    assert predictions.head().classes == ("a", "b")
    assert predictions.scenes.tolist() == list("aabb")
    assert predictions.order.tolist() == frame["t"].tolist()
    with pytest.raises(InputError, match="no column 'vido'"):
        nm.from_frame(table(list("aa")), columns={"scenes": "vido"})


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_streaming_cuts_no_scene(tmp_path, suffix):
    path = tmp_path / f"frames.{suffix}"
    getattr(table(list("aaaaabcbcddeff")), f"to_{suffix}")(path, index=False)
    parts = ["".join(part.scenes) for part in stream_for({}, path, STEADY, {}, rows=3)]
    assert parts == ["aaaaa", "bcbc", "dde", "ff"]


def test_the_command_line_answers_alike_in_chunks_of_any_size(tmp_path):
    table(np.arange(60) // 7).to_csv(tmp_path / "frames.csv", index=False)
    STEADY.save(tmp_path / "rules.toml")
    files = [str(tmp_path / name) for name in ("frames.csv", "rules.toml", "out.csv")]
    main(["repair", files[0], "--knowledge", files[1], "-o", files[2], "--chunk-rows", "4"])
    whole = nm.reasoners.MostProbable(STEADY).repair(nm.read(files[0], STEADY)[0])
    assert (whole.status == "repaired").any()
    assert pd.read_csv(files[2])["pred"].tolist() == whole.labels["label"].tolist()


def test_a_gap_in_the_order_names_its_scene_and_line(tmp_path):
    (tmp_path / "frames.csv").write_text("pred,scene,order\na,v1,0\nb,v2,\n")
    with pytest.raises(InputError, match="order is missing in scene 'v2', line 3"):
        nm.read(tmp_path / "frames.csv", STEADY)
