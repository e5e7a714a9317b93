"""The networks, their heads, their starting weights and the saved form of a model."""
