"""Finding and measuring a marked ruler or scale bar in other images."""
