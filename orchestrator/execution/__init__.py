"""Ray Tune, Ray Train and the job queue between them: the only importer of Ray."""
