"""Playing: for experience, and for evaluation."""
