import csv
import itertools
import pickle
import warnings

import numpy as np
import openpyxl
import pytest

import neurometa as nm
from neurometa.errors import InputError, NeurometaWarning
from tests.control.helpers import SUMS, noisy_logits, read_digits

NAMES = ["cat", "007", "=1+1", "snow, leopard", "café"]


@pytest.fixture(scope="module")
def case():
    rng = np.random.default_rng(0)
    true = rng.integers(5, size=3000)
    ids = [f"{n}.png" for n in range(3000)]
    predictions = nm.Predictions.from_logits(noisy_logits(true, 2.8, rng), classes=NAMES, ids=ids)
    corrector = nm.Corrector(min_precision=0.98).fit(predictions[:2000], true[:2000])
    return corrector(predictions[2000:]), np.array(NAMES)[true[2000:]]


def all_refused(predictions):
    return nm.Outcome.unchanged(predictions).abstaining(np.ones(len(predictions), bool))


def edited(path, change, **dialect):
    """The file as a person leaves it, having changed each row's cells."""
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    rows = [row | change(number, row) for number, row in enumerate(rows)]
    with path.open("w", encoding=dialect.pop("encoding", "utf-8"), newline="") as file:
        writer = csv.DictWriter(file, rows[0], **dialect)
        writer.writeheader()
        writer.writerows(reversed(rows))
    return path


def test_the_least_sure_come_first_with_their_likeliest_classes(case):
    outcome, _ = case
    queue, probs = nm.review_queue(outcome), outcome.predictions.probs()
    assert sorted(queue.rows) == np.flatnonzero(~outcome.accepted).tolist()
    assert len(queue) > 50
    assert (np.diff(probs[queue.rows].max(axis=1)) >= -1e-12).all()
    frame, best = queue.to_frame(), np.argsort(-probs[queue.rows], axis=1)
    for place in range(3):
        assert frame[f"choice_{place + 1}"].tolist() == [NAMES[n] for n in best[:, place]]
        assert np.allclose(
            frame[f"chance_{place + 1}"], probs[queue.rows, best[:, place]], atol=1e-4
        )
    assert frame["id"].tolist() == [f"{2000 + row}.png" for row in queue.rows]
    assert nm.review_queue(outcome, limit=5).rows.tolist() == queue.rows[:5].tolist()


def test_the_choices_keep_the_rules():
    predictions, _ = read_digits(20, 1.0, np.random.default_rng(0))
    queue = nm.review_queue(all_refused(predictions), choices=2)
    valid = [each for each in itertools.product(range(5), repeat=3) if sum(each) % 5 == 0]
    for row, cells in zip(queue.rows, queue.to_frame().to_dict("records"), strict=True):
        ranked = sorted(valid, key=lambda each: -predictions.probs()[row, [0, 1, 2], each].prod())
        assert [cells["choice_1"], cells["choice_2"]] == [" ".join(map(str, r)) for r in ranked[:2]]


@pytest.mark.parametrize("dialect", [{}, {"delimiter": ";", "encoding": "cp1252"}])
def test_picks_and_typed_answers_come_back_in_their_rows(case, tmp_path, dialect):
    outcome, true = case
    queue = nm.review_queue(outcome)
    queue.save(tmp_path / "queue.csv")
    assert '"=1+1"' not in (tmp_path / "queue.csv").read_text("utf-8")

    def fill(number, row):
        return [{"pick": "2"}, {"answer": f" {true[int(row['row'])].upper()}"}, {}][number % 3]

    labels = nm.read_review(edited(tmp_path / "queue.csv", fill, **dialect), outcome)["label"]
    assert labels[queue.rows[::3]].tolist() == queue.choices[1].labels["label"][::3].tolist()
    assert labels[queue.rows[1::3]].tolist() == true[queue.rows[1::3]].tolist()
    assert labels.count() == len(queue) - len(queue.rows[2::3])


def test_a_workbook_holds_labels_as_text(case, tmp_path):
    outcome, true = case
    queue = nm.review_queue(outcome)
    queue.save(tmp_path / "queue.xlsx")
    book = openpyxl.load_workbook(tmp_path / "queue.xlsx")
    cells = {title.value: column for title, *column in book.active.columns}
    assert {cell.value for cell in cells["choice_1"]} == set(NAMES)
    assert {cell.data_type for cell in cells["choice_1"]} == {"s"}
    assert {cell.number_format for cell in cells["answer"]} == {"@"}
    for cell in cells["pick"][1:]:
        cell.value = 1
    cells["answer"][0].value = true[queue.rows[0]]
    book.save(tmp_path / "queue.xlsx")
    labels = nm.read_review(tmp_path / "queue.xlsx", outcome)["label"][queue.rows]
    assert labels.tolist() == [true[queue.rows[0]], *queue.choices[0].labels["label"][1:]]


def test_earlier_labels_stay_where_the_table_has_none(case):
    outcome, _ = case
    queue = nm.review_queue(outcome, limit=10)
    known = np.ma.masked_where(np.arange(1000) >= 500, outcome.predictions.codes())
    merged = nm.read_review(queue.to_frame().assign(pick=2), outcome, known)["label"]
    expected = np.where(known.mask, None, outcome.labels["label"])
    expected[queue.rows] = queue.choices[1].labels["label"]
    assert merged.tolist() == expected.tolist()


def test_a_row_of_a_scene_is_offered_its_marginals():
    knowledge = nm.Knowledge(rules={"steady": "label == previous(label)"})
    probs = np.array([[0.5, 0.3, 0.2], [0.1, 0.8, 0.1], [0.6, 0.1, 0.3]])
    predictions = nm.Predictions.from_probs(probs, scenes=[0, 0, 1], knowledge=knowledge)
    outcome = nm.Outcome.unchanged(predictions).abstaining(np.array([True, False, False]))
    [cells] = nm.review_queue(outcome).to_frame().to_dict("records")
    assert [cells[f"choice_{n}"] for n in (1, 2, 3)] == ["1", "0", "2"]
    assert cells["chance_1"] == pytest.approx(0.24 / 0.31, abs=1e-4)


def test_bare_labels_have_one_choice_and_take_a_new_class():
    predictions = nm.Predictions.from_labels(["cat", "dog", "owl"], [0.9, 0.6, 0.7])
    frame = nm.review_queue(all_refused(predictions)).to_frame()
    assert "choice_2" not in frame
    labels = nm.read_review(frame.assign(answer=["fox", None, "Cat"]), predictions)
    assert labels["label"].tolist() == ["cat", "fox", None]
    with pytest.raises(InputError, match="'7' that is picked, row 0, is no class"):
        nm.read_review(frame.assign(pick=1, choice_1="7"), predictions)


def test_every_shape_of_head_comes_back(tmp_path):
    heads = {
        "digit": SUMS.to_dict()["heads"]["digit"],
        "word": {"shape": [3], "classes": "ab -_", "pad": "_"},
        "grid": {"shape": [2, 2], "classes": ["no one", "a;b"]},
        "tags": {"multilabel": ["wet", "very old"]},
    }
    sizes = {"digit": (3, 5), "word": (3, 5), "grid": (2, 2, 2), "tags": (2,)}
    rng, knowledge = np.random.default_rng(0), nm.Knowledge(heads)
    logits = {name: rng.normal(size=(60, *size)) for name, size in sizes.items()}
    predictions = nm.Predictions.from_logits(logits, knowledge=knowledge)
    queue = nm.review_queue(all_refused(predictions))
    queue.save(tmp_path / "queue.csv")
    path = edited(tmp_path / "queue.csv", lambda *_: {"pick": "1"})
    for name, labels in nm.read_review(path, predictions).items():
        assert labels[queue.rows].tolist() == queue.choices[0].labels[name].tolist(), name

    frame = queue.to_frame()
    frame.loc[0, ["digit.answer", "tags.answer"]] = "0?4", "Very old; wet"
    typed = {name: each[queue.rows[0]] for name, each in nm.read_review(frame, predictions).items()}
    assert (typed["digit"].tolist(), typed["tags"].tolist()) == ([0, None, 4], [True, True])
    assert typed["grid"].count() == 0


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"answer": "cta"}, r"Unknown class 'cta'.*line 3.*'cat'"),
        ({"answer": "2"}, "Unknown class '2'"),
        ({"pick": "4"}, r"line 3, holds '4', which is not the number"),
        ({"pick": "cat"}, "goes under 'answer'"),
        ({"pick": "1", "answer": "nothing"}, "line 3, is not the choice that is picked"),
        ({"row": "1000"}, "not one of the 1,000 rows"),
        ({"row": ""}, "line 3, holds ''"),
    ],
)
def test_a_slip_is_refused_with_its_line(case, tmp_path, cells, message):
    nm.review_queue(case[0], limit=3).save(tmp_path / "queue.csv")
    edited(tmp_path / "queue.csv", lambda number, _: cells if number == 1 else {})
    with pytest.raises(InputError, match=f"queue.csv.*{message}"):
        nm.read_review(tmp_path / "queue.csv", case[0])


def test_a_queue_is_no_file_of_predictions_and_fits_no_other_rows(case, tmp_path):
    outcome, _ = case
    nm.review_queue(outcome).save(tmp_path / "queue.parquet")
    assert nm.read_review(tmp_path / "queue.parquet", outcome)["label"].count() == 0
    with pytest.raises(InputError, match="does not match these predictions"):
        nm.read_review(tmp_path / "queue.parquet", outcome.predictions[::-1])
    with pytest.raises(InputError):
        nm.read(tmp_path / "queue.parquet")


def test_nothing_to_review_gives_an_empty_table(case, tmp_path):
    outcome = case[0][case[0].accepted]
    nm.review_queue(outcome).save(tmp_path / "queue.csv")
    assert nm.read_review(tmp_path / "queue.csv", outcome)["label"].count() == 0


def test_reviewed_labels_earn_no_certificate_however_they_travel(case, tmp_path):
    """A reviewer who always agrees would make the least sure rows look perfect."""
    outcome, _ = case
    queue = nm.review_queue(outcome)
    labels = nm.read_review(filled := queue.to_frame().assign(pick=1), outcome)
    rows, own = outcome.predictions[queue.rows], labels["label"][queue.rows]
    assert nm.Corrector(min_precision=0.8).fit(rows, np.array(own)).certified
    rows.save(tmp_path / "reviewed.npz", own)
    for given in [
        (outcome.predictions, labels),
        (outcome.predictions, nm.read_review(filled, outcome, outcome.labels)),
        (rows, own),
        (rows, pickle.loads(pickle.dumps(own))),
        (rows, np.ma.concatenate([np.array(own[:9]), own[9:]])),
        nm.read(tmp_path / "reviewed.npz"),
    ]:
        with pytest.warns(NeurometaWarning, match="no random sample"):
            assert not nm.Corrector(min_precision=0.8).fit(*given).certified
    with warnings.catch_warnings(action="ignore", category=NeurometaWarning):
        audit = nm.audit(rows, own, min_precision=0.8)
    assert not audit.certificate.certified
    assert "no random sample" in " ".join(str(audit).split())


def test_text_comes_back_as_it_is_spelt(tmp_path):
    strings = [["007", "07", "x"], ["", " a", "=b"], ["?", '"', "Q"]]
    predictions = nm.Predictions.from_candidates(strings, np.log([[0.5, 0.3, 0.1]] * 3))
    queue, name = nm.review_queue(all_refused(predictions)), predictions.head().name
    for pick in (1, 2, 3):
        queue.save(tmp_path / "queue.csv")
        path = edited(tmp_path / "queue.csv", lambda *_, pick=pick: {"pick": str(pick)})
        assert nm.read_review(path, predictions)[name].tolist() == [s[pick - 1] for s in strings]
    typed = nm.read_review(queue.to_frame().assign(answer=["X", "0070", "?"]), predictions)[name]
    assert typed[queue.rows].tolist() == ["X", "0070", None]
