"""Segments, their log, the Redis channels, the priority index and the replay ratio."""
