"""A model's digest, where the hub's cache has already named the weights by it."""

import hashlib
import shutil
import time

from sut_runtime.checkpoints.folder import open_folder


def test_a_cached_files_name_is_its_digest_only_until_the_file_is_written(tmp_path):
    snapshot, blob = tmp_path / "snapshots" / "main", tmp_path / "blobs" / ("ab" * 32)
    shutil.copytree(open_folder("stories").path, snapshot)
    (snapshot / "calibration.json").unlink()
    blob.parent.mkdir()
    (snapshot / "model.safetensors").rename(blob)
    (snapshot / "model.safetensors").symlink_to(blob)
    assert open_folder(str(snapshot)).digest == f"sha256:{blob.name}"

    time.sleep(0.02)  # A file's times have the resolution of the kernel's tick.
    blob.write_bytes(content := blob.read_bytes())
    assert open_folder(str(snapshot)).digest == f"sha256:{hashlib.sha256(content).hexdigest()}"
