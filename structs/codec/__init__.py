"""Turning values into bytes and JSON, and back."""
