"""What a model is trained to do: its batches, its loss and its score."""
