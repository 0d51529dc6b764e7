"""Starting, restarting and stopping a run's processes."""
