"""The processes that start and watch tasks, and outlive the agent.

They load this package by itself, so it imports only the standard library. An upgraded agent meets
the supervisors and records of an older one: add to messages and records, and rename nothing.
"""
