"""What the Gymnasium and SB3 adapters share: one learner a game, with the opponents inside."""
