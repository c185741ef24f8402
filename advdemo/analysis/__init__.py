"""Analyses of a finished attack: the decision map and saliency."""
