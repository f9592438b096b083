"""What Ray must be told before it is imported, whether it is started here or joined."""

import os

ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # A thread that outlives this Ray must not start another, with the default settings.
    "RAY_ENABLE_AUTO_CONNECT": "0",
    "RAY_TRAIN_V2_ENABLED": "1",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    # Ctrl-C is the command's to handle: Tune would swallow it and exit with 0.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    # The workspace is what a sweep resumes from, not Tune's snapshot.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    # The planner decides how many trials run. Left alone, Tune would start them one at a time.
    "TUNE_MAX_PENDING_TRIALS_PG": "1000",
}


def configure_ray() -> None:
    os.environ.update(ENVIRONMENT)
