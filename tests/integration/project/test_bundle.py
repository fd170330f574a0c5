"""scripts/bundle: its archive runs from anywhere, and takes only the C library and NVIDIA's from the host."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import BIN, ROOT, needs_emulator

# bash, which starts each program, links libtinfo.
FROM_THE_HOST = re.compile(r"ld-linux|lib(c|m|mvec|dl|rt|pthread|resolv|util|tinfo|cudart|cudnn.*|nccl)\.so")


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    if "CONDA_PREFIX" in os.environ or not shutil.which("patchelf"):
        pytest.skip("needs Debian's Open MPI and patchelf")
    folder = tmp_path_factory.mktemp("bundle")
    subprocess.run([ROOT / "scripts/bundle", "--bin-dir", BIN, folder / "bundle.tar"], check=True)
    subprocess.run(["tar", "-xf", "bundle.tar"], cwd=folder, check=True)
    yield (folder / "lockstep").rename(folder / "moved")
    shutil.rmtree(folder)


def test_two_ranks_train_on_the_bundles_libraries_alone(bundle, experiment, tmp_path):
    job = experiment("gpt2")
    (job.folder / "experiment.yaml").write_text(json.dumps(job.config))
    line = [bundle / "bin/lockstep", "launch", "-n", "2", "experiment.yaml", "output=run"]
    job.assert_matches_pytorch(
        job.execute(line, "run", {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": tmp_path / "loader"}).succeeded()
    )

    logs = [log.read_text() for log in tmp_path.iterdir()]
    ours = [log for log in logs if f"transferring control: {bundle}/libexec/" in log]
    loaded = {Path(path).resolve() for log in ours for path in re.findall(r"calling init: (/.+)", log)}
    assert len(ours) >= 4, "launch, mpirun and the ranks"
    assert bundle / "lib/openmpi/mca_btl_vader.so" in loaded
    assert [
        path for path in loaded if bundle not in path.parents and not FROM_THE_HOST.match(path.name)
    ] == []


@needs_emulator
def test_gpu_check_runs_from_it_on_a_host_without_python_or_mpi(bundle, tmp_path):
    (tools := tmp_path / "tools").mkdir()
    for name in ("bash", "dirname", "env", "ldd", "realpath", "timeout"):
        (tools / name).symlink_to(shutil.which(name))
    line = [
        bundle / "scripts/gpu-check",
        "--emulated",
        "--logs",
        tmp_path,
        "--only",
        "libraries",
        "nccl-data",
    ]
    env = {name: value for name, value in os.environ.items() if name.startswith("OMPI_")} | {"PATH": tools}
    done = subprocess.run(line, env=env, capture_output=True, text=True, check=False)
    assert "2 passed, 0 failed" in done.stdout, done.stdout + done.stderr
