"""The built-in policies beyond the baselines, and the loading of any policy from its spec."""
