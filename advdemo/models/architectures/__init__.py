"""Network definitions. Saved fingerprints hash their class and attribute names, so keep those."""
