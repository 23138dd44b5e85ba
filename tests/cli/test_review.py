import numpy as np
import pandas as pd

import neurometa as nm
from neurometa.cli import main


def test_a_queue_goes_out_and_comes_back_as_labels_that_prove_nothing(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    predictions, labels = nm.testing.example(rows=2000)
    corrector = nm.Corrector(min_precision=0.95).fit(predictions[:1500], labels["label"][:1500])
    corrector.save("c.nm")
    predictions[1500:].save("new.npz")

    def run(command, status=0):
        assert main(command.split()) == status
        return " ".join("".join(capsys.readouterr()).split())

    assert "40 of 500 rows" in run("review c.nm new.npz -o q.csv --limit 40 --choices 2")
    queue = pd.read_csv("q.csv")
    assert not corrector(predictions[1500:]).accepted[queue["row"]].any()
    assert "choice_3" not in queue
    queue.assign(pick=2).to_csv("q.csv", index=False)
    assert "a reviewer's work" in run("review c.nm new.npz -o q.csv", 2)
    assert "only .npz" in run("label c.nm new.npz q.csv -o out.csv", 2)

    assert "40 of 500 rows have labels" in run("label c.nm new.npz q.csv -o out.npz")
    saved = nm.read("out.npz")[1]["label"]
    assert np.array_equal(saved[queue["row"]], queue["choice_2"])
    assert "picked for review" in run("audit out.npz --min-precision 0.5 --require certified", 1)
