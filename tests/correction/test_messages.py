"""What a certificate says, and what is said when none can be tried."""

import numpy as np
import pytest

import neurometa as nm
from neurometa.errors import InputError
from neurometa.proof.certificate import Certificate
from tests.correction.helpers import classified

pytestmark = pytest.mark.filterwarnings("ignore::neurometa.errors.NeurometaWarning")


def test_a_certificate_of_one_head_names_it():
    predictions, truth = classified(500)
    both = nm.Predictions.from_probs({"kind": predictions.probs(), "size": predictions.probs()})
    corrector = nm.Corrector(min_precision=0.9, metric="exact:kind")
    audit = nm.audit(both, {"kind": truth, "size": truth[::-1]}, corrector)
    assert "90% precision in kind at 95% confidence is certified" in str(audit.corrector)
    assert "accepted are right in kind." in " ".join(str(audit).split())


def test_too_few_groups_are_not_called_too_few_rows():
    rows = classified(1500, groups=np.arange(1500) % 10)
    message = str(nm.Corrector(min_precision=0.9).fit(*rows))
    assert "takes 29 groups with accepted rows, and 10 were tested" in message
    assert "times the labelled groups" in message


def test_more_labels_are_not_said_to_accept_less():
    lucky = Certificate(0.99, 0.05, 0.9, 0.78, 0.995, 1500, None, outlook={2: 0.7, 5: 0.8, 10: 0.9})
    assert "about 78%, 80% and 90%" in lucky.advice


@pytest.mark.parametrize("target", ["0.99", [0.99], {0: "99%"}])
def test_a_target_that_is_no_number_is_refused(target):
    with pytest.raises(InputError, match="must be a number between 0 and 1"):
        nm.Corrector(min_precision=target).fit(*classified(100))


def test_an_array_or_bare_labels_are_told_what_to_pass():
    predictions, truth = classified(100)
    with pytest.raises(InputError, match="from_probs"):
        nm.Corrector(min_precision=0.9).fit(predictions.probs(), truth)
    with pytest.raises(InputError, match="bare labels, with no confidence"):
        nm.Corrector(min_precision=0.9).fit(nm.Predictions.from_labels(truth), truth)


def test_a_reasoner_that_is_given_an_array_says_what_to_pass():
    reasoner = nm.reasoners.MostProbable(nm.Knowledge(), fit_heads=True)
    for call in (reasoner.repair, lambda scores: reasoner.fit(scores, [0, 1])):
        with pytest.raises(InputError, match="from_probs"):
            call(np.eye(2))
