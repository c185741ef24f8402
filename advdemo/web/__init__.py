"""The web app: the Gradio shell, the HTTP API and the page's static files."""
