"""The `/attack` endpoint for gradio_client, and all use of private Gradio APIs."""
