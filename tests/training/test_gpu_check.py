import os
import subprocess
import sys

import pytest

# A GPU's image often has none of these.
CHECK = """
import runpy, sys
absent = "accelerate annotated_types emoji mlflow optuna pandas psutil pyarrow pydantic ray rensa"
sys.modules.update(dict.fromkeys(absent.split()))
runpy.run_module("benchmarks.gpu_check", run_name="__main__")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it limits memory in Linux's way")
def test_with_no_gpu_and_few_packages_every_step_runs_on_tiny_models_and_says_so(pytestconfig):
    done = subprocess.run(
        [sys.executable, "-c", CHECK],
        capture_output=True,
        text=True,
        cwd=pytestconfig.rootpath,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "No GPU was found" in done.stdout and "18 of 18 steps passed" in done.stdout
