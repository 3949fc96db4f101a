"""Benchmark protocols, and scenes whose truth is known."""
