"""What every process agrees on: settings, presets, spaces and the run folder. No PyTorch."""
