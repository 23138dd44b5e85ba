"""A Lightning callback that fits a corrector on each validation run, and audits it."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import fsspec
import pytorch_lightning as pl

from neurometa.auditing.audit import Audit
from neurometa.auditing.run import audit
from neurometa.core.contracts import knowledge_of
from neurometa.correction.corrector import Corrector
from neurometa.errors import InputError, NeurometaWarning
from neurometa.integrations import checkpoints
from neurometa.integrations.batch_columns import Columns, joined, labelled_predictions
from neurometa.integrations.datasets import warn_of_repeats, with_dataset_classes
from neurometa.integrations.distributed import gathered
from neurometa.integrations.embeddings import Layer, named_module
from neurometa.integrations.step import Step
from neurometa.integrations.unpacking import Forms, HeadNames, Layout, Unpacker
from neurometa.knowledge import Knowledge
from neurometa.support.atomic import PathLike
from neurometa.support.isolation import with_gradients

if TYPE_CHECKING:
    EitherCallback = pl.Callback
else:
    # Lightning comes as two packages, and each Trainer only knows its own Callback class.
    _bases = [pl.Callback]
    with suppress(ImportError):
        _bases.append(import_module("lightning.pytorch").Callback)
    EitherCallback = type("EitherCallback", tuple(_bases), {})

_FIGURES = ("before", "after", "fixed", "broken", "coverage", "precision")


class CorrectorCallback(EitherCallback):
    """A Lightning callback that fits a corrector on each validation run, and audits it on test.

    The latest results are in `corrector` and `audit`. The corrector is kept in each checkpoint
    of the weights that it was fitted for.

    Args:
        corrector: What to fit a copy of. By default a cue and a reasoner are chosen for you.
        knowledge: Declares the heads, if no part of the corrector does.
        report: Where to write the report, under the Trainer's `log_dir` unless it is absolute or a
            URL. `{stage}` becomes "val" or "test". None writes no report.
        name: Starts the name of each logged figure, and tells two of these callbacks apart.
        module: The submodule whose outputs count, if that is not the LightningModule itself.
        dataloader_idx: Which loader to use, if there are several.
        trusted: Allow checkpoints whose corrector holds pickled code, such as your own cue.
        order: For a detector: "x" or "y", to order an image's boxes by their centres.

    `form`, `heads`, `unpack`, `embeddings`, `classes` and `model_id` are as for `collect`, and so
    are `blank`, `probs` and `time_major` for CTC frames.

    Examples:
        >>> from pytorch_lightning import Trainer
        >>> trainer = Trainer(callbacks=[nm.integrations.CorrectorCallback()], logger=False)
    """

    _fitted_for: checkpoints.Fingerprint = MappingProxyType({})
    _fitted_at: int | None = None

    def __init__(
        self,
        corrector: Corrector | None = None,
        *,
        knowledge: Knowledge | None = None,
        report: PathLike | None = "neurometa_{stage}.html",
        name: str = "neurometa",
        module: str = "",
        dataloader_idx: int = 0,
        trusted: bool = False,
        form: Forms = None,
        heads: HeadNames = None,
        unpack: Unpacker = None,
        embeddings: Layer = None,
        classes: Any = None,
        model_id: str | None = None,
        order: str | None = None,
        **ctc: Any,
    ) -> None:
        self.corrector: Corrector | None = None
        self.audit: Audit | None = None
        self._template = corrector
        if corrector and knowledge is None:
            knowledge = knowledge_of(corrector.reasoner, corrector.cue, corrector.abstain_on)
        self._layout = Layout(form, heads, unpack, knowledge, ctc | {"classes": classes})
        self._options = {"classes": classes, "model_id": model_id, "order": order}
        self._report, self._name, self._trusted = report, name, trusted
        self._module, self._layer, self._dataloader_idx = module, embeddings, dataloader_idx
        self._parts: list[Columns] = []
        self._step: Step | None = None

    @property
    def state_key(self) -> str:
        return checkpoints.state_key(self._name)

    def state_dict(self) -> dict[str, Any]:
        if self.corrector is None:
            return {}
        return checkpoints.state_of(self.corrector, self._fitted_for)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.corrector, self.audit = checkpoints.corrector_in(state_dict, self._trusted), None
        self._fitted_for, self._fitted_at = state_dict.get("weights", {}), None

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        # Within a step, a later callback may yet put in the averaged weights that were validated.
        has_trained = trainer.global_step != self._fitted_at
        if has_trained and checkpoints.differ(self._fitted_for, checkpoint.get("state_dict", {})):
            checkpoint.get("callbacks", {}).pop(self.state_key, None)

    @staticmethod
    def load_corrector(
        checkpoint: PathLike, *, name: str = "neurometa", trusted: bool = False
    ) -> Corrector:
        """The corrector that was fitted for the weights in a checkpoint.

        Args:
            checkpoint: A file, or a URL that fsspec opens.
            name: The `name` of the callback that saved it.
            trusted: Allow pickled code, such as your own cue.

        Returns:
            The fitted corrector. If the weights had not been through validation there is none,
            and this raises `InputError`.
        """
        return checkpoints.load_corrector(checkpoint, name, trusted)

    def on_validation_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._parts = []

    def on_validation_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if dataloader_idx == self._dataloader_idx and not trainer.sanity_checking:
            self._step = Step(named_module(pl_module, self._module), self._layer)

    def on_validation_batch_end(
        self,
        trainer: Any,
        pl_module: Any,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if step := self._step:
            self._step = None
            with step.hooks:
                self._parts.append(step.columns(trainer, self._layout, batch))

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if not trainer.sanity_checking:
            unfitted = self._template and replace(self._template)
            self.corrector = self._audited(
                "val", trainer, trainer.val_dataloaders, unfitted
            ).corrector
            self._fitted_for = checkpoints.fingerprint(pl_module.state_dict())
            self._fitted_at = trainer.global_step

    on_test_epoch_start = on_validation_epoch_start
    on_test_batch_start = on_validation_batch_start
    on_test_batch_end = on_validation_batch_end

    def on_test_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if self.corrector is None:
            raise InputError(
                "There is no corrector to test yet: run `Trainer.fit` or `Trainer.validate` "
                "first, or pass a `ckpt_path` that holds one."
            )
        if checkpoints.differ(self._fitted_for, pl_module.state_dict()):
            warnings.warn(
                "The weights have changed since the corrector was fitted. It is tested on the new "
                "ones; run `Trainer.validate` first to fit one for them.",
                NeurometaWarning,
                stacklevel=2,
            )
        self._audited("test", trainer, trainer.test_dataloaders, self.corrector)

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        if self._step:
            self._step.hooks.close()
        self._step, self._parts = None, []

    def _audited(
        self, stage: str, trainer: Any, loaders: Any, corrector: Corrector | None
    ) -> Audit:
        """Every process audits all the rows, so that each has the corrector and the figures."""
        loader = _loader(loaders, self._dataloader_idx)
        warn_of_repeats(loader)
        parts, self._parts = self._parts, []
        if trainer.world_size > 1:
            parts = gathered(parts, loader)
        if not parts:
            raise InputError(f"Loader {self._dataloader_idx} gave no batches to audit.")
        columns, options = with_dataset_classes(loader, self._layout, joined(parts), self._options)
        with with_gradients():
            self.audit = audit(*labelled_predictions(self._layout, columns, options), corrector)

        figures = {figure: getattr(self.audit, figure) for figure in _FIGURES}
        figures |= {"least_gain": self.audit.interval[0], "helps": self.audit.verdict == "helps"}
        trainer.lightning_module.log_dict(
            {f"{self._name}/{stage}_{figure}": float(value) for figure, value in figures.items()},
            sync_dist=True,
        )
        # Every process must ask for `log_dir`, which the first one broadcasts.
        folder = trainer.log_dir or trainer.default_root_dir
        if self._report is not None and trainer.is_global_zero:
            _write(self.audit, str(folder), str(self._report).replace("{stage}", stage))
        return self.audit


def _write(result: Audit, folder: str, name: str) -> None:
    """Write the report. Lightning's folders may be URLs, such as those of a bucket."""
    address = name if "://" in name or Path(name).is_absolute() else f"{folder}/{name}"
    if "://" not in address:
        Path(address).parent.mkdir(parents=True, exist_ok=True)
        result.to_html(address)
        return
    with TemporaryDirectory() as scratch:
        result.to_html(draft := Path(scratch, "report.html"))
        with fsspec.open(address, "wb", expand=False) as file:
            file.write(draft.read_bytes())


def _loader(loaders: Any, index: int) -> Any:
    if isinstance(loaders, Mapping):
        loaders = list(loaders.values())
    if not isinstance(loaders, list | tuple):
        loaders = [loaders]
    if index >= len(loaders):
        raise InputError(f"`dataloader_idx` is {index}, but there are only {len(loaders)} loaders.")
    return loaders[index]
