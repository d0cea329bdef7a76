"""How much an attacker can gain against a policy: best responses, trained and then measured."""
