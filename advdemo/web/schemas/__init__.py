"""The JSON responses of those routes, as pydantic models."""
