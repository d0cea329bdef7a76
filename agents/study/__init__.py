"""Learning algorithms, compared across the benchmark's tasks and across training seeds."""
