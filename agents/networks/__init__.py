"""Every network. `architectures.py` names those that the trainer takes and policy files record."""
