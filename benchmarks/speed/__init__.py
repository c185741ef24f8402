"""Latency, throughput and memory for one user."""
