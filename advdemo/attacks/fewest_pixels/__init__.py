"""The `fewest-pixels` attack, which minimises the L0 norm."""
