"""Train, detect, evaluate, analyse and export: one generator each, shared by all three front ends."""
