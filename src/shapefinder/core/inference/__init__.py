"""Detection: propose, score, fit, segment, calibrate, suppress and refine."""
