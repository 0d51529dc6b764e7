"""The Q-networks, and the policy that plays with one."""

from .policy import Policy, load_policy

__all__ = ["Policy", "load_policy"]
