import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import neurometa as nm
from neurometa.cli import commands, main
from tests.files.helpers import ANIMALS, KINDS, animals, taxonomy, wide_frame


@pytest.fixture(scope="module")
def corrector():
    repair = nm.reasoners.MostProbable(taxonomy())
    return nm.Corrector(nm.cues.Violation(taxonomy()), repair).fit(*animals(400, model_id="v1"))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, corrector):
    """Runs a command in a folder that holds k.toml, tree.csv, new.npz, new.csv and c.nm."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tree.csv").write_text("child,parent\ncat,pet\ndog,pet\neel,fish\ncod,fish\n")
    (tmp_path / "k.toml").write_text(
        f'hierarchy = "tree.csv"\n[heads]\nfine.classes = {ANIMALS}\ncoarse.classes = {KINDS}\n'
        '[rules]\nlevels_agree = "is_a(fine, coarse)"\n'
    )
    predictions, labels = animals(300, seed=1, embeddings=None)
    predictions.save("new.npz", labels)
    wide_frame(predictions, labels).to_csv("new.csv", index=False)
    corrector.save("c.nm")

    def run(command, status=0):
        code = main(command.split())
        out, err = capsys.readouterr()
        assert code == status, err
        assert "Traceback" not in err
        return out + err

    return run


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "neurometa", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "neurometa.cli" in imported
    assert not imported & {"numpy", "neurometa.cli.commands"}
    assert all(name in result.stdout for name in ("demo", "repair", "audit", "apply"))


@pytest.mark.parametrize("command", ["repair {} --knowledge k.toml", "apply c.nm {}"])
@pytest.mark.parametrize("source", ["new.npz", "new.csv", "new.parquet"])
def test_chunks_give_what_the_library_gives_at_once(run, corrector, command, source):
    wide_frame(nm.read("new.npz")[0]).drop(columns="id").to_parquet("new.parquet")
    correct = corrector if "apply" in command else nm.reasoners.MostProbable(taxonomy()).repair
    expected = nm.to_frame(correct(nm.read("new.npz", taxonomy())[0]))
    printed = run(command.format(source) + " -o out.parquet --chunk-rows 64")
    got = pd.read_parquet("out.parquet")
    pd.testing.assert_frame_equal(got.drop(columns="id"), expected.drop(columns="id"))
    assert got["id"][7] == ("007" if source == "new.csv" else 7)
    assert f"{(expected['status'] == 'repaired').sum()} repaired" in printed


def test_min_mass_reaches_the_reasoner(run):
    run("repair new.csv --knowledge k.toml --min-mass 0.2 -o out.npz")
    with np.load("out.npz") as out:
        assert (out["status"] == "abstained").tolist() == (out["valid_mass"] < 0.2).tolist()
        assert not out["accepted"].all()


def test_audit_then_apply(run, tmp_path):
    predictions, labels = animals(600, embeddings=None)
    predictions.save("val.npz", labels)
    outputs = "--json r.json --report r.html --save new.nm"
    printed = run(f"audit val.npz --knowledge k.toml --require helps {outputs}")
    figures = json.loads((tmp_path / "r.json").read_text())
    assert figures.keys() >= {"format", "metric", "before", "after", "fixed", "broken", "interval"}
    assert figures["verdict"] == "helps"
    assert 0 < figures["rows"] < 600
    assert "helps" in printed
    assert "helps" in (tmp_path / "r.html").read_text("utf-8")
    assert "repaired" in run("apply new.nm new.csv -o out.csv")


def test_an_upgraded_model_can_be_checked_but_not_served(run, tmp_path):
    assert "model_id" in run("apply c.nm new.csv --model-id v2 -o out.csv", status=2)
    assert not (tmp_path / "out.csv").exists()
    run("audit new.csv --model-id v2 --corrector c.nm --require helps --json r.json")
    assert json.loads((tmp_path / "r.json").read_text())["rows"] == 300

    labels = animals(300)[1]
    faultless = nm.Predictions.from_labels(labels, knowledge=taxonomy(), model_id="v3")
    faultless.save("v3.npz", labels)
    run("audit v3.npz --corrector c.nm")
    assert "`unproven`" in run("audit v3.npz --corrector c.nm --require helps", status=1)


def test_certified_can_be_required_of_a_bare_array(run):
    predictions, labels = animals(600)
    np.save("logits.npy", predictions.logits("coarse"))
    np.save("truth.npy", labels["coarse"])
    audit = (
        "audit logits.npy --form logits --classes pet,fish --labels truth.npy --require certified"
    )
    run(f"{audit} --min-precision 0.9 --save sure.nm")
    assert "not certified" in run(f"{audit} --min-precision 0.9999", status=1)

    predictions, labels = animals(300, seed=1)
    np.save("logits.npy", predictions.logits("coarse"))
    np.save("truth.npy", labels["coarse"])
    run(f"{audit} --corrector sure.nm")
    np.save("truth.npy", labels["coarse"][::-1])
    assert "not certified" in run(f"{audit} --corrector sure.nm", status=1)

    # With no error, 29 rows show 90% at 95% confidence, and 28 do not.
    for rows, status in [(29, 0), (28, 1)]:
        truth = np.arange(rows) % 2
        np.save("logits.npy", 30.0 * np.eye(2)[truth])
        np.save("truth.npy", truth)
        run(f"{audit} --corrector sure.nm", status=status)


def test_apply_reads_a_table_as_the_corrector_knows_its_classes(run, tmp_path):
    pred = np.array(["1", "2", "X"] * 100)
    fitted = nm.Corrector(min_precision=0.9)
    fitted.fit(nm.Predictions.from_labels(pred, np.full(300, 0.9)), pred).save("top.nm")
    (tmp_path / "top.csv").write_text("guess;sure\n1;0,95\n2;0,95\n")
    run("apply top.nm top.csv --column pred=guess --column confidence=sure -o out.csv")
    assert pd.read_csv("out.csv")["pred"].tolist() == [1, 2]


def test_code_in_a_corrector_needs_the_flag(run):
    cue = nm.cues.Function(lambda predictions: -predictions.confidence())
    nm.Corrector(cue, nm.reasoners.MostProbable(taxonomy())).fit(*animals(400)).save("own.nm")
    assert "--trusted" in run("apply own.nm new.npz -o out.npz", status=2)
    run("apply own.nm new.npz -o out.npz --trusted")


def test_a_warning_is_one_plain_line(run, tmp_path):
    header = [f"fine_prob_{c}" for c in ANIMALS] + [f"coarse_prob_{c}" for c in KINDS]
    (tmp_path / "rounded.csv").write_text(",".join(header) + "\n" + "1,0,0,0,0.7,0.3\n" * 3)
    printed = run("repair rounded.csv --knowledge k.toml -o out.csv --chunk-rows 1")
    [line] = [line for line in printed.splitlines() if "rounded" in line]
    assert line.startswith("neurometa: warning: The probabilities")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("repair absent.npz --knowledge k.toml -o out.npz", "absent.npz: No such file"),
        ("repair . --knowledge k.toml -o out.npz", "not a regular file"),
        ("repair new.npz --knowledge new.csv -o out.npz", "not valid TOML"),
        ("repair new.npz --knowledge new.npz -o out.npz", "not text"),
        ("repair tree.csv --knowledge k.toml -o out.npz", "no predictions"),
        ("repair new.npz --knowledge k.toml -o out.xlsx", "must end in"),
        ("repair new.npz --knowledge k.toml -o absent/out.npz", "does not exist"),
        ("repair new.npz --knowledge k.toml -o ./new.npz", "Will not overwrite"),
        ("repair new.npz --knowledge k.toml -o tree.csv", "Will not overwrite"),
        ("repair new.npz --knowledge k.toml -o out.npz --min-mass 7", "min_mass"),
        ("apply new.npz c.nm -o out.npz", "not a saved Corrector"),
        ("audit new.npz --json new.npz", "Will not overwrite"),
        ("audit new.npz --json r --report r", "another output"),
        ("audit new.npz --metric exakt", "Did you mean 'exact'"),
        ("audit new.npz --min-precision 99", "between 0 and 1"),
        ("audit new.npz --require certified", "needs --min-precision"),
        ("audit new.npz --corrector c.nm --save d.nm", "leave --corrector out"),
        ("audit new.csv --column old_label=fine_label --column x_label=coarse_label", "no true"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(run, tmp_path, command, cause):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert cause in run(command, status=2)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("option", ["--jobs 0", "--chunk-rows -5", "--column label"])
def test_a_bad_option_is_named(run, capsys, option):
    with pytest.raises(SystemExit, match="2"):
        run(f"repair new.npz --knowledge k.toml -o out.npz {option}")
    assert f"argument {option.split()[0]}: expected" in capsys.readouterr().err


def test_a_fault_in_a_late_chunk_leaves_the_old_output(run, tmp_path):
    (tmp_path / "out.csv").write_text("old")
    with (tmp_path / "new.csv").open("a") as file:
        file.write("300,1,2")
    assert "line 302" in run("apply c.nm new.csv -o out.csv --chunk-rows 64", status=2)
    assert (tmp_path / "out.csv").read_text() == "old"


def test_a_bug_is_not_taken_for_an_unmet_requirement(run, monkeypatch):
    monkeypatch.setattr(commands, "read_for", None)
    assert main(["audit", "new.npz"]) == 3


def test_advice_names_options_and_not_keywords(run, tmp_path):
    np.save("scores.npy", np.eye(2))
    (tmp_path / "odd.csv").write_text("label,p_cat,p_dog\ncat,0.9,0.1\n")
    assert "Pass --form as" in run("audit scores.npy", 2)
    assert "with --column." in run("audit odd.csv", 2)
