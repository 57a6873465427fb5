"""Workloads and their measurement, for `trio-codex load` and the benchmarks."""
