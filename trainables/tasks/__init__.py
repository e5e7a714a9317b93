"""Defines what a model is trained to do: the batches, the loss and the score of each task."""
