"""Networks that are torch modules: ours for raw cards, and users' own."""
