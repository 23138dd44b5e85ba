"""The outputs of a model during one of Lightning's evaluation steps."""

from contextlib import ExitStack
from typing import Any

from torch import nn

from neurometa.errors import InputError
from neurometa.integrations.arguments import call
from neurometa.integrations.batch_columns import Columns, columns_of
from neurometa.integrations.embeddings import Layer, Tap
from neurometa.integrations.running import signature_of
from neurometa.integrations.unpacking import Layout


class Step:
    """Overhears the calls of a module until `hooks` is closed, so that it need not run twice.

    Unless the step called it exactly once, it is run on the batch's inputs.
    """

    def __init__(self, module: nn.Module, layer: Layer) -> None:
        self.module, self.tap, self.hooks = module, Tap(module, layer), ExitStack()
        self.calls: list[tuple[Any, list[Any]]] = []
        self.hooks.enter_context(self.tap.listening())
        self.hooks.enter_context(module.register_forward_hook(self._keep))

    def columns(self, trainer: Any, layout: Layout, raw: Any) -> Columns:
        if self.module is trainer.lightning_module and self.module is not trainer.model:
            # A wrapping strategy such as DDP runs the whole step as one more call of the module.
            self.calls.pop()
        batch = layout.batch(raw, signature_of(self.module))
        if len(self.calls) != 1:
            self._run(trainer, batch.inputs)
        output, heard = self.calls[-1]
        return self.tap.added_to(columns_of(layout, batch, output, self.module), heard)

    def _run(self, trainer: Any, inputs: Any) -> None:
        self.tap.take()
        try:
            with trainer.precision_plugin.val_step_context():
                call(self.module, signature_of(self.module), inputs)
        except NotImplementedError as error:
            raise InputError(
                f"{type(self.module).__name__} has no `forward`. Name the submodule that gives "
                f"the predictions with `module=`, one of {[*dict(self.module.named_children())]}."
            ) from error

    def _keep(self, _module: nn.Module, _inputs: Any, output: Any) -> None:
        self.calls.append((output, self.tap.take()))
