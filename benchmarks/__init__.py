"""The measurements behind the figures in docs/. No test depends on how long one takes."""
