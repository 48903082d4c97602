"""The program that runs a node's tasks as local processes."""

from .agent import Agent

__all__ = ["Agent"]
