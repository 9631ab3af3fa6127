"""What an arm needs before it is timed: its toolchain, its sandbox, and proof that it is real."""
