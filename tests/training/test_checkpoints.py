import numpy as np
import pytest

from tests.helpers import snapshot_directory
from thv_jax.errors import UserError
from thv_jax.training import checkpoints
from thv_jax.training.step import TrainState


def make_state(step):
    return TrainState(np.array(step, np.int32), {"w": np.full(3, step, np.float32)}, ())


@pytest.fixture
def manager(tmp_path):
    with checkpoints.open_checkpoints(tmp_path, max_to_keep=2) as manager:
        for step in (10, 20):
            checkpoints.save_checkpoint(manager, make_state(step))
        yield manager


def inject_restore_errors(manager, monkeypatch, errors):
    restore = manager.restore

    def restore_or_raise(*arguments, **options):
        if errors:
            raise errors.pop()
        return restore(*arguments, **options)

    monkeypatch.setattr(manager, "restore", restore_or_raise)


def test_restore_retries_transient_error(manager, tmp_path, monkeypatch):
    inject_restore_errors(manager, monkeypatch, [OSError("Stale file handle")])
    assert checkpoints.restore_latest_checkpoint(manager, make_state(0)).step == 20
    assert checkpoints.list_checkpoint_steps(tmp_path) == [10, 20]


def test_restore_raises_persistent_os_error_without_changes(manager, tmp_path, monkeypatch):
    before = snapshot_directory(tmp_path)
    inject_restore_errors(manager, monkeypatch, [OSError("Stale file handle")] * 2)
    with pytest.raises(UserError, match="Stale file handle"):
        checkpoints.restore_latest_checkpoint(manager, make_state(0))
    assert snapshot_directory(tmp_path) == before


def test_restore_preserves_unreadable_checkpoint(manager, tmp_path, monkeypatch):
    content = sorted(snapshot_directory(tmp_path / "checkpoints/20").values())
    inject_restore_errors(manager, monkeypatch, [ValueError("DATA_LOSS")] * 2)
    assert checkpoints.restore_latest_checkpoint(manager, make_state(0)).step == 10
    for step in (20, 30, 40):
        checkpoints.save_checkpoint(manager, make_state(step))
    (moved_checkpoint,) = tmp_path.glob("unreadable_checkpoints_*/20")
    assert sorted(snapshot_directory(moved_checkpoint).values()) == content
    assert checkpoints.list_checkpoint_steps(tmp_path) == [30, 40]
