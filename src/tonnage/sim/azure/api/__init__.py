"""Azure's HTTP interfaces, each translating between its wire format and the model."""
