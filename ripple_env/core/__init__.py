"""What every layer shares: the cards, the actions, the rules, seeds, checks and files."""
