"""TensorBoard under a secret path. That comes in the environment, which no other user can read."""

import os
import runpy
import sys

SECRET_VARIABLE = "QFLEET_TENSORBOARD_SECRET"

if __name__ == "__main__":
    sys.argv.append(f"--path_prefix=/{os.environ.pop(SECRET_VARIABLE)}")
    runpy.run_module("tensorboard.main", run_name="__main__")
