"""Batches, frames and the update's step on the learner's device."""
