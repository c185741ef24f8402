"""The prediction types and attack goals of each kind of model."""
