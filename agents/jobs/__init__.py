"""Independent pieces of work: where they run, how they stop, and how finished ones are kept."""
