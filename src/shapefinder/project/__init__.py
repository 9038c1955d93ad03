"""The project store: annotations, predictions and review decisions, saved beside the photos."""
