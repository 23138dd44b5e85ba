import tomllib

import pytest

import neurometa as nm
from neurometa.cli import main
from tests.files.helpers import animals, wide_frame


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    predictions, labels = animals(400, embeddings=None)
    predictions.save("val.npz", labels)
    predictions.save("new.npz")
    predictions[:3].save("few.npz", {name: each[:3] for name, each in labels.items()})
    wide_frame(predictions, labels).to_csv("val.csv", index=False)

    def run(command, status=0):
        assert main(command.split()) == status
        return "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize("source", ["val.npz", "val.csv"])
def test_it_writes_what_the_library_suggests_and_the_other_commands_read_it(run, source):
    assert "is_a(fine, coarse)  (support 400" in run(f"suggest {source} -o k.toml")
    expected = nm.suggest_rules(*nm.read("val.npz"))
    assert nm.Knowledge.load("k.toml") == expected
    assert nm.Knowledge(**tomllib.loads(run(f"suggest {source}"))) == expected
    assert "repaired" in run(f"repair {source} --knowledge k.toml -o out.csv")


def test_it_says_why_it_has_nothing(run):
    assert "No rule stands out" in run("suggest few.npz -o k.toml")
    assert not nm.Knowledge.load("k.toml").rules
    assert "no true labels" in run("suggest new.npz", 2)
    assert "Will not overwrite" in run("suggest val.npz --knowledge k.toml -o k.toml", 2)
