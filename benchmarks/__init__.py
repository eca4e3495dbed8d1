"""Scripts that measure the figures in docs/benchmarks.md. Run each with `python -m`."""
