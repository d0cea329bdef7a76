"""What a policy is, the two baselines, and how policies are seated and asked for moves."""
