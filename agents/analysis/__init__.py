"""What each move and each card was worth: exactly on the last turn, and by the champion before."""
