import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from torch import nn

import neurometa as nm
from neurometa.integrations import CorrectorCallback
from tests.integrations import two_processes
from tests.integrations.helpers import KNOWLEDGE, code_loader, repairer


@pytest.mark.skipif(sys.platform != "linux", reason="forks, and names Linux's loopback interface")
def test_two_processes_find_what_one_does(tmp_path):
    subprocess.run(
        [sys.executable, "-m", two_processes.__name__, tmp_path],
        cwd=Path(__file__).resolve().parents[2],
        env=os.environ | {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"},
        check=True,
        timeout=600,
    )
    # The number of rows is odd, so the sampler repeats one.
    rows = nm.collect(nn.Identity(), code_loader(two_processes.ROWS), knowledge=KNOWLEDGE)
    expected = nm.audit(*rows, repairer()).comparison
    for rank in range(2):
        assert json.loads((tmp_path / f"{rank}.json").read_text()) == {
            "comparisons": [str(expected)] * 2,
            "logged": expected.fixed,
            # One training batch, four padded ones and one of the stream: none was run twice.
            "calls": 6,
        }
    assert (tmp_path / "neurometa_val.html").exists()
    (checkpoint,) = tmp_path.glob("checkpoints/*.ckpt")
    assert CorrectorCallback.load_corrector(checkpoint, name="padded").fitted.comparison == expected
