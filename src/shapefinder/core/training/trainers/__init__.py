"""One trainer for each model component."""
