"""A Lightning callback that fits a corrector on each validation run, and audits it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytorch_lightning as pl
import torch

from neurometa.auditing.audit import Audit
from neurometa.auditing.run import audit
from neurometa.core.contracts import knowledge_of
from neurometa.correction.corrector import Corrector
from neurometa.errors import InputError
from neurometa.files import archive
from neurometa.integrations.batch_columns import Columns, joined, labelled_predictions
from neurometa.integrations.datasets import with_dataset_classes
from neurometa.integrations.distributed import gathered
from neurometa.integrations.embeddings import Layer, named_module
from neurometa.integrations.step import Step
from neurometa.integrations.unpacking import Forms, HeadNames, Layout, Unpacker
from neurometa.knowledge import Knowledge
from neurometa.support.atomic import PathLike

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
    """Fits on the outputs of every validation run, and audits on those of `Trainer.test`.

    The latest results are in `corrector` and `audit`. The corrector is kept in checkpoints.

    Args:
        corrector: What to fit a copy of. By default a cue and a reasoner are chosen for you.
        knowledge: Declares the heads, if no part of the corrector does.
        report: Where to write the report, under the Trainer's `log_dir` unless it is absolute.
            `{stage}` becomes "val" or "test". None writes no report.
        name: Starts the name of each logged figure, and tells two of these callbacks apart.
        module: The submodule whose outputs count, if that is not the LightningModule itself.
        dataloader_idx: Which loader to use, if there are several.
        trusted: Allow checkpoints whose corrector holds pickled code, such as your own cue.

    `form`, `heads`, `unpack`, `embeddings`, `classes` and `model_id` are as for `collect`.
    """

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
    ) -> None:
        self.corrector: Corrector | None = None
        self.audit: Audit | None = None
        self._template = corrector
        if corrector and knowledge is None:
            knowledge = knowledge_of(corrector.reasoner, corrector.cue, corrector.abstain_on)
        self._layout = Layout(form, heads, unpack, knowledge)
        self._options = {"classes": classes, "model_id": model_id}
        self._report, self._name, self._trusted = report, name, trusted
        self._module, self._layer, self._dataloader_idx = module, embeddings, dataloader_idx
        self._parts: list[Columns] = []
        self._step: Step | None = None

    @property
    def state_key(self) -> str:
        return _state_key(self._name)

    def state_dict(self) -> dict[str, Any]:
        if self.corrector is None:
            return {}
        # As a tensor, which `torch.load(weights_only=True)` accepts.
        saved = bytearray(archive.dumps(self.corrector))
        return {"corrector": torch.frombuffer(saved, dtype=torch.uint8).clone()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.corrector, self.audit = _corrector_in(state_dict, self._trusted), None

    @staticmethod
    def load_corrector(
        checkpoint: PathLike, *, name: str = "neurometa", trusted: bool = False
    ) -> Corrector:
        """The corrector that was fitted for the weights in a checkpoint."""
        saved = torch.load(Path(checkpoint), map_location="cpu", weights_only=not trusted)
        state = saved.get("callbacks", {}).get(_state_key(name))
        if not state:
            raise InputError(
                f"{checkpoint} holds no corrector named {name!r}. It was saved without this "
                "callback, before the first validation, or with `save_weights_only`."
            )
        return _corrector_in(state, trusted)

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

    on_test_epoch_start = on_validation_epoch_start
    on_test_batch_start = on_validation_batch_start
    on_test_batch_end = on_validation_batch_end

    def on_test_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if self.corrector is None:
            raise InputError(
                "There is no corrector to test yet: run `Trainer.fit` or `Trainer.validate` "
                "first, or pass a `ckpt_path` that holds one."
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
        parts, self._parts = self._parts, []
        if trainer.world_size > 1:
            parts = gathered(parts, loader)
        if not parts:
            raise InputError(f"Loader {self._dataloader_idx} gave no batches to audit.")
        columns, options = with_dataset_classes(loader, self._layout, joined(parts), self._options)
        self.audit = audit(*labelled_predictions(self._layout, columns, options), corrector)

        figures = {figure: getattr(self.audit, figure) for figure in _FIGURES}
        figures |= {"least_gain": self.audit.interval[0], "helps": self.audit.verdict == "helps"}
        trainer.lightning_module.log_dict(
            {f"{self._name}/{stage}_{figure}": float(value) for figure, value in figures.items()},
            sync_dist=True,
        )
        # Every process must ask for `log_dir`, which the first one broadcasts.
        folder = Path(trainer.log_dir or trainer.default_root_dir)
        if self._report is not None and trainer.is_global_zero:
            path = folder / str(self._report).replace("{stage}", stage)
            path.parent.mkdir(parents=True, exist_ok=True)
            self.audit.to_html(path)
        return self.audit


def _state_key(name: str) -> str:
    return f"CorrectorCallback[{name}]"


def _corrector_in(state: Mapping[str, Any], trusted: bool) -> Corrector:
    return archive.loads(state["corrector"].cpu().numpy().tobytes(), Corrector, trusted=trusted)


def _loader(loaders: Any, index: int) -> Any:
    if isinstance(loaders, Mapping):
        loaders = list(loaders.values())
    if not isinstance(loaders, list | tuple):
        loaders = [loaders]
    if index >= len(loaders):
        raise InputError(f"`dataloader_idx` is {index}, but there are only {len(loaders)} loaders.")
    return loaders[index]
