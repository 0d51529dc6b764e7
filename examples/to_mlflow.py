"""Logs every scalar to MLflow, at the server or database that MLFLOW_TRACKING_URI names.

qfleet train CartPole-v1 --callback to_mlflow:Logger
"""

import hashlib
import time

from mlflow import MlflowClient
from mlflow.entities import Metric


class Logger:
    """It is made anew in each process and at each resume, so it finds its run by the folder."""

    def __init__(self, settings, folder):
        self.client = MlflowClient()
        found = self.client.get_experiment_by_name("qfleet")
        experiment = found.experiment_id if found else self.client.create_experiment("qfleet")
        key = hashlib.sha256(bytes(folder)).hexdigest()
        runs = self.client.search_runs([experiment], f"tags.folder = '{key}'")
        tags = {"folder": key, "env": settings.env, "preset": settings.preset}
        run = runs[0] if runs else self.client.create_run(experiment, None, tags, folder.name)
        self.run_id = run.info.run_id

    def __call__(self, step, scalars):
        now_ms = int(1000 * time.time())
        metrics = [Metric(tag, value, now_ms, step) for tag, value in scalars.items()]
        self.client.log_batch(self.run_id, metrics)
