import fsspec
import lightning.pytorch
import numpy as np
import pytest
import pytorch_lightning as pl
import torch

import neurometa as nm
from neurometa.errors import FormatError, InputError, NeurometaWarning
from neurometa.integrations import CorrectorCallback
from tests.integrations.helpers import (
    KNOWLEDGE,
    EmbeddingNorm,
    Reader,
    code_loader,
    hooks_in,
    noisy_codes,
    repairer,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*does not have many workers")


class Model(Reader, pl.LightningModule):
    pass


@pytest.fixture
def trainer_with(tmp_path):
    def build(callbacks, package=pl, **options):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        return package.Trainer(
            accelerator="cpu", callbacks=callbacks, default_root_dir=tmp_path, **quiet, **options
        )

    return build


def validated(trainer_with, model, loaders=None, **options):
    callback = CorrectorCallback(repairer(), report=None, **options)
    trainer_with(callback).validate(model, loaders or code_loader(400), verbose=False)
    return callback


def assert_saw(callback, model, loader):
    """The audit is the one that `collect` and `audit` give by hand."""
    expected = nm.audit(*nm.collect(model, loader, knowledge=KNOWLEDGE), repairer())
    assert callback.audit.comparison == expected.comparison


@pytest.mark.parametrize("package", [pl, lightning.pytorch], ids=lambda each: each.__name__)
def test_fit_log_report_checkpoint_and_test(package, trainer_with, tmp_path):
    model_type = type("Model", (Reader, package.LightningModule), {})
    model, template, val, test = model_type(), repairer(), code_loader(400, 1), code_loader(300, 2)
    callback = CorrectorCallback(template)
    best = package.callbacks.ModelCheckpoint(monitor="neurometa/val_after", mode="max")
    trainer = trainer_with([callback, best], package, max_epochs=2)
    trainer.fit(model, code_loader(64), val)

    assert_saw(callback, model, val)
    assert callback.corrector.verdict == "helps"
    assert template.fit_ is None
    assert trainer.callback_metrics["neurometa/val_fixed"] == callback.audit.fixed
    assert "helps" in (tmp_path / "neurometa_val.html").read_text("utf-8")
    assert hooks_in(model) == 0

    restored = CorrectorCallback(template)
    (figures,) = trainer_with(restored, package).test(
        model, test, ckpt_path=best.best_model_path, verbose=False
    )
    corrector = CorrectorCallback.load_corrector(best.best_model_path)
    assert corrector.fitted.comparison.after == pytest.approx(best.best_model_score.item())
    predictions, labels = nm.collect(model, test, knowledge=KNOWLEDGE)
    is_right = (corrector(predictions).labels["digit"] == labels["digit"]).all(axis=1)
    assert figures["neurometa/test_after"] == pytest.approx(is_right.mean())
    assert (tmp_path / "neurometa_test.html").exists()


def test_a_recognisers_frames_are_read_as_stated(trainer_with):
    class Recogniser(Model):
        def forward(self, x):
            return self.net(x).softmax(2).transpose(0, 1), torch.full((len(x),), x.shape[1] - 1)

        def validation_step(self, batch):
            self(batch[0])

    # Each row's truth is "12", whose first digit may be read as "l". The last frame is padding.
    frames = 9 * torch.eye(4)[[0, 3, 1, 3, 0]].repeat(200, 1, 1)
    frames[:, 0, 2] = torch.linspace(0, 12, 200)
    batches = [(frames[:100], ["12"] * 100), (frames[100:, [0, 1, 2, 4]], ["12"] * 100)]
    knowledge = nm.Knowledge(rules={"digits": "matches(text, '[0-9]+')"})
    template = nm.Corrector(reasoner=nm.reasoners.MostProbable(knowledge))
    stated = {"classes": "12l_", "blank": 3, "probs": True, "time_major": True}
    callback = CorrectorCallback(template, report=None, form="ctc", **stated)
    loader = torch.utils.data.DataLoader(batches, None)
    trainer_with(callback).validate(Recogniser(), loader, verbose=False)

    rows = nm.Predictions.from_ctc({"text": frames[:, :4]}, classes=["1", "2", "l", ""])
    assert callback.audit.comparison == nm.audit(rows, ["12"] * 200, template).comparison
    assert (callback.audit.verdict, callback.audit.after) == ("helps", 1)


def test_the_steps_own_outputs_are_used_with_no_second_pass(trainer_with):
    class Preparing(Model):
        def validation_step(self, batch):
            self(batch[0].flip(-1))

    model, (logits, digits) = Preparing(), noisy_codes(400)
    callback = validated(
        trainer_with, model, torch.utils.data.DataLoader([(logits.flip(-1), digits)], None)
    )
    assert model.calls == 1
    assert_saw(callback, model, (logits, digits))


@pytest.mark.parametrize("calls", [0, 2])
def test_otherwise_the_model_is_run(calls, trainer_with):
    class Unusual(Model):
        def validation_step(self, batch):
            for _ in range(calls):
                self(-batch[0])

    assert_saw(validated(trainer_with, Unusual()), Model(), code_loader(400))


def test_a_module_without_forward_needs_its_network_named(trainer_with):
    class NoForward(Model):
        forward = pl.LightningModule.forward

        def validation_step(self, batch):
            self.net(batch[0])

    model = NoForward()
    with pytest.raises(InputError, match=r"`module=`, one of \['net'\]"):
        validated(trainer_with, model)
    assert_saw(validated(trainer_with, model, module="net"), model.net, code_loader(400))


def test_one_of_several_loaders(trainer_with):
    loaders = {"near": code_loader(10), "far": code_loader(400, 3)}
    callback = validated(trainer_with, Model(), loaders, dataloader_idx=1)
    assert_saw(callback, Model(), loaders["far"])
    with pytest.raises(InputError, match="only 2 loaders"):
        validated(trainer_with, Model(), loaders, dataloader_idx=2)


def test_with_no_corrector_one_is_chosen(trainer_with):
    callback = CorrectorCallback(knowledge=KNOWLEDGE, report=None)
    trainer_with(callback).validate(Model(), code_loader(400), verbose=False)
    assert callback.corrector.adopted


def test_a_failing_step_leaves_no_hooks(trainer_with):
    model = Model()
    with pytest.raises(RuntimeError):
        validated(trainer_with, model, torch.utils.data.DataLoader([(torch.ones(3), 0)]))
    assert hooks_in(model) == 0


def test_a_users_own_cue_in_a_checkpoint_needs_trust(trainer_with, tmp_path):
    class Flat(Model):
        def validation_step(self, batch):
            self(batch[0])

    logits, digits = noisy_codes(50)
    loader = torch.utils.data.DataLoader([(logits[:, 0], digits[:, 0])], None)
    corrector = nm.Corrector(EmbeddingNorm(), threshold=5.0)
    trainer = trainer_with(CorrectorCallback(corrector, embeddings=True, report=None))
    trainer.validate(Flat(), loader, verbose=False)
    trainer.save_checkpoint(path := tmp_path / "own.ckpt")
    with pytest.raises(FormatError, match="trusted=True"):
        CorrectorCallback.load_corrector(path)
    with pytest.raises(InputError, match="no corrector named 'other'"):
        CorrectorCallback.load_corrector(path, name="other")
    outcome = CorrectorCallback.load_corrector(path, trusted=True)(
        nm.collect(Flat(), loader, embeddings=True)[0]
    )
    np.testing.assert_array_equal(outcome.fired, logits[:, 0].norm(dim=1) > 5)


def test_testing_before_fitting_is_refused(trainer_with):
    with pytest.raises(InputError, match="no corrector to test"):
        trainer_with(CorrectorCallback(repairer())).test(Model(), code_loader(4))


def test_a_checkpoint_holds_a_corrector_only_of_its_own_weights(trainer_with, tmp_path):
    callback = CorrectorCallback(repairer(), report=None)
    each_step = pl.callbacks.ModelCheckpoint(
        tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1
    )
    trainer = trainer_with([callback, each_step], max_epochs=3, check_val_every_n_epoch=2)
    trainer.fit(model := Model(), code_loader(64), code_loader(200))
    assert not torch.load(tmp_path / "step=3.ckpt")["callbacks"].get(callback.state_key)
    with pytest.raises(InputError, match="weights had not been through validation"):
        CorrectorCallback.load_corrector(tmp_path / "step=3.ckpt")
    with pytest.warns(NeurometaWarning, match="weights have changed"):
        trainer.test(model, code_loader(100), verbose=False)

    trainer.validate(model, code_loader(200), verbose=False)
    trainer.save_checkpoint(path := tmp_path / "validated.ckpt")
    stored = CorrectorCallback.load_corrector(path)
    assert stored.fitted.comparison == callback.corrector.fitted.comparison

    # The same values in another order, with no training step between.
    model.net.weight.data = model.net.weight.data.flip(0)
    trainer.save_checkpoint(path)
    with pytest.raises(InputError, match="fitted for other weights"):
        CorrectorCallback.load_corrector(path)


def test_a_restored_corrector_goes_on_into_the_next_checkpoint(trainer_with, tmp_path):
    first = trainer_with(CorrectorCallback(repairer(), report=None))
    first.validate(Model(), code_loader(200), verbose=False)
    first.save_checkpoint(tmp_path / "first.ckpt")
    second = trainer_with(CorrectorCallback(repairer(), report=None))
    second.test(Model(), code_loader(50), ckpt_path=tmp_path / "first.ckpt", verbose=False)
    second.save_checkpoint(tmp_path / "second.ckpt")
    assert CorrectorCallback.load_corrector(tmp_path / "second.ckpt").verdict == "helps"


def test_reports_and_checkpoints_at_a_url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    root = f"memory://{tmp_path.name}"
    callbacks = [
        CorrectorCallback(repairer()),
        CorrectorCallback(repairer(), name="other", report=f"{root}/elsewhere/{{stage}}.html"),
    ]
    trainer = pl.Trainer(
        default_root_dir=root, callbacks=callbacks, logger=False, enable_progress_bar=False
    )
    trainer.validate(Model(), code_loader(200), verbose=False)
    trainer.save_checkpoint(f"{root}/last.ckpt")
    for name in ("neurometa_val.html", "elsewhere/val.html"):
        assert b"helps" in fsspec.filesystem("memory").cat(f"{root}/{name}")
    assert CorrectorCallback.load_corrector(f"{root}/last.ckpt").verdict == "helps"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "no checkpoint file"),
        (lambda path: path.write_bytes(b""), "damaged"),
        (lambda path: path.write_text("epoch,loss\n1,0.5\n"), "damaged"),
        (lambda path: path.write_bytes(b"PK\x03\x04" + bytes(99)), "damaged"),
        (lambda path: torch.save(torch.ones(2), path), "holds a Tensor"),
        (lambda path: torch.save({"hyper_parameters": path}, path), "trusted=True"),
        (lambda path: torch.save(Model().state_dict(), path), "holds no corrector"),
    ],
)
def test_a_file_that_is_no_checkpoint_is_named(write, message, tmp_path):
    write(tmp_path / "model.ckpt")
    with pytest.raises(InputError, match=message):
        CorrectorCallback.load_corrector(tmp_path / "model.ckpt")


class Trained(nm.cues.LowConfidence):
    """A user's cue that takes a gradient."""

    def fit(self, predictions, labels=None):
        weight = torch.ones(1, requires_grad=True)
        (3 * weight).sum().backward()
        self.gradient_ = weight.grad.item()
        return self


def test_a_cue_can_train_under_validate(trainer_with):
    callback = CorrectorCallback(nm.Corrector(Trained(), repairer().reasoner), report=None)
    trainer_with(callback).validate(Model(), code_loader(200), verbose=False)
    assert callback.corrector.fitted.policy.trigger.cue.gradient_ == 3
