"""Games, one at a time or in batches. Outside the kernels, only this folder touches records."""
