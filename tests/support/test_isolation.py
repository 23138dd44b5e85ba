"""Our own training gives one result wherever it is started, and leaves no trace there."""

import os
from contextlib import nullcontext

import numpy as np
import pytest
import pytorch_lightning as pl
import torch

import neurometa as nm
from neurometa.control.drift.fine_tuning import fine_tune
from neurometa.learning import MaskPredictor, Schedule
from tests.integrations.helpers import KNOWLEDGE, noisy_codes

LOGITS, DIGITS = noisy_codes(48)
ROWS = nm.Predictions.from_logits(LOGITS, knowledge=KNOWLEDGE)
SLURM = {f"SLURM_{k}": v for k, v in [("NTASKS", "4"), ("JOB_NAME", "train"), ("PROCID", "2")]}


def learned(around=nullcontext, **trainer):
    cue = MaskPredictor(KNOWLEDGE, width=8, layers=1, schedule=Schedule(1, 16, trainer=trainer))
    with around():
        cue.fit(ROWS, DIGITS)
    return cue.score(ROWS)


@pytest.fixture(scope="module")
def expected():
    return learned()


@pytest.mark.parametrize(
    "variables",
    [
        SLURM,
        {"TORCHELASTIC_RUN_ID": "1", "WORLD_SIZE": "4", "RANK": "2", "LOCAL_RANK": "2"},
        {"PL_GLOBAL_SEED": "7", "PL_TRAINER_MAX_STEPS": "1"},
    ],
    ids=["slurm", "torchrun", "lightning"],
)
def test_the_users_job_is_neither_seen_nor_changed(variables, expected, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hpc_ckpt_1.ckpt").write_text("the user's own, saved when the job was requeued")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    before = np.random.get_bit_generator().state["state"]["key"].copy()
    np.testing.assert_array_equal(learned(), expected)
    assert variables.items() <= os.environ.items()
    np.testing.assert_array_equal(np.random.get_bit_generator().state["state"]["key"], before)


MODES = [torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu")]


@pytest.mark.parametrize("mode", MODES)
def test_a_cue_trains_in_any_mode(mode, expected):
    np.testing.assert_array_equal(learned(mode), expected)


@pytest.mark.parametrize("mode", MODES)
def test_fine_tuning_in_any_mode(mode):
    model, reasoner = torch.nn.Linear(4, 4), nm.reasoners.MostProbable(KNOWLEDGE)
    plain = fine_tune(model, LOGITS, reasoner, min_confidence=0.01, rounds=1)
    with mode():
        inside = fine_tune(model, LOGITS, reasoner, min_confidence=0.01, rounds=1)
    assert torch.equal(inside.weight, plain.weight)
    assert not torch.equal(inside.weight, model.weight)


def test_ctrl_c_stays_an_interrupt():
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        learned(callbacks=[pl.callbacks.LambdaCallback(on_train_batch_end=interrupt)])
