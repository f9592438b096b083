"""The HTML report on an ensemble, and the plots that MLflow keeps."""
