"""What the figures share."""

# Okabe and Ito's colours, which stay distinct with colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#F0E442")


def literal(text: str) -> str:
    """Users' text as matplotlib will draw it unchanged: a pair of dollar signs would start a formula."""
    return str(text).replace("$", r"\$")
