"""From arriving segments to the replay window. Nothing here knows the network."""
