"""Input transforms that weaken an attack, and attacks through them."""
