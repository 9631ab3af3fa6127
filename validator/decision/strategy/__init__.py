"""Which arms to measure next, and when to stop. It affects cost and power, never validity."""
