"""The files of a shape analysis: JSON, CSV, figures, an R script and an HTML report."""
