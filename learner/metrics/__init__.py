"""What the learner reports."""
