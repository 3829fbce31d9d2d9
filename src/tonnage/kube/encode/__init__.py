"""From the model to the JSON that an API server takes."""
