"""Optimization algorithms: dynamic CCCP, ISODATA, the structural SVM and ridge regression."""
