"""The HTTP routes that the page calls. The browser owns the session; each request is complete."""
