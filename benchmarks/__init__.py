"""Speed and statistics, measured. Run `python -m benchmarks --help`."""
