"""Shape statistics, evaluation scores and reports."""
