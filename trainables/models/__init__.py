"""The encoder, its heads and the saved form of a model."""
