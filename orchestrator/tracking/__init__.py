"""The record in MLflow. The workspace's files are the truth, and the record can be rebuilt from them."""

import os

# Set before MLflow is imported: by default it sends telemetry and looks things up online.
os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
    MLFLOW_SKIP_PIP_REQUIREMENTS_CHECK="true",
    MLFLOW_UV_AUTO_DETECT="false",
    MLFLOW_DISABLE_AGENT_HINT="1",
)
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")
# With a server it would print two links on standard output for each run that ends, and ask for the run first.
os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"
