"""The commands. They import the engine only once their arguments have parsed."""
