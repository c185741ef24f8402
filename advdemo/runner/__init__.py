"""Running an attack and scoring its result."""
