"""The colours of the layers and of the widgets' diagrams."""

# Manual annotations are green and predictions magenta: both colours are rare on animals.
GREEN, MAGENTA = "#00c896", "#ff4fd8"
ORANGE, SKY, YELLOW, RED, GREY = "#e69f00", "#56b4e9", "#f0e442", "#f0602a", "#999999"
BLOCK_COLOURS = (ORANGE, SKY, GREEN, MAGENTA, RED, "#8c7be8")
"""One for each block (or-node) of an And-Or tree, used cyclically."""
