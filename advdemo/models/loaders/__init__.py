"""One loader for each library that models come from."""
