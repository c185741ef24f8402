"""Benchmarks of advdemo against baselines. docs/performance.md describes how to run them."""
