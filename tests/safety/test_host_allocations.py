"""failing_allocations.cpp says what is checked."""

import pytest

from cli.support import BUILD, execute
from engine.samples import LINEAR, LOOKUP


@pytest.mark.parametrize("net", [LINEAR, LOOKUP], ids=["linear", "lookup"])
def test_each_host_allocation_fails_in_turn(tmp_path, net):
    (tmp_path / "model.onnx").write_bytes(net.file())
    done = execute(BUILD / "failing_allocations", tmp_path / "model.onnx")
    assert int(done.stdout.split()[0]) > 100
