import pickle
import subprocess
import sys

WORKER = """
import pickle, sys
from orchestrator.execution.runner import run_job
from orchestrator.training.devices import Hardware
run_job(pickle.load(sys.stdin.buffer), Hardware.detect(), lambda share: None)
print(*sys.modules)
"""


def test_layers_are_trained_without_the_libraries_that_are_slow_to_import(new_fold):
    job = new_fold(tuned_layers="all")
    done = subprocess.run([sys.executable, "-c", WORKER], input=pickle.dumps(job), capture_output=True)
    assert job.output.exists(), done.stderr.decode()
    slow = {"transformers", "huggingface_hub", "torch._dynamo", "sklearn", "pandas"}
    assert not slow & set(done.stdout.decode().split())


def test_a_trials_process_reads_its_jobs_without_torch():
    code = (
        "import sys, orchestrator.search.jobs, orchestrator.search.scoring; sys.exit('torch' in sys.modules)"
    )
    assert not subprocess.run([sys.executable, "-c", code]).returncode
