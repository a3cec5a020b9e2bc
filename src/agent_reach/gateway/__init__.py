"""A running gateway: what it owns, the config that it serves, and the way in for every interface."""

from .gateway import Gateway

__all__ = ["Gateway"]
