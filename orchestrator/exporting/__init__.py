"""A saved ensemble as one ONNX graph, and running that graph without torch."""

import os

# Set before onnxruntime is imported: by default it stores a device id and sends usage events to its maker.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
