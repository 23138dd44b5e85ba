"""Training inside a user's program, without seeing or disturbing the user's own training."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from neurometa.support.quiet import quiet_lightning

# A job's ranks and requeue checkpoint, and Lightning's global seed and default arguments.
_USERS_VARIABLES = ("SLURM_", "PL_", "WORLD_SIZE")


@contextmanager
def with_gradients() -> Iterator[None]:
    """Leave inference mode, `no_grad` and autocast, which would hide each step's new weights."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
    ):
        yield


def fit_alone(module: Any, batches: Any, **options: Any) -> None:
    """Fit a LightningModule in this process. `options` are the Trainer's.

    The Trainer sees the cluster only if they ask for more than one device, or set up their own.
    """
    import pytorch_lightning as pl
    from lightning_fabric.plugins.environments.lightning import LightningEnvironment

    options = {"devices": 1, **options}
    is_alone = options["devices"] == 1 and not options.keys() & {"num_nodes", "plugins", "strategy"}
    hidden = {k: v for k, v in os.environ.items() if is_alone and k.startswith(_USERS_VARIABLES)}
    if is_alone:
        options["plugins"] = [LightningEnvironment()]
    try:
        for name in hidden:
            os.environ.pop(name, None)
        with quiet_lightning(), with_gradients():
            pl.Trainer(**options).fit(module, batches)
    except SystemExit as ending:
        # Lightning answers Ctrl-C by ending the program, which is not ours to end.
        if isinstance(ending.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise
    finally:
        os.environ.update(hidden)
